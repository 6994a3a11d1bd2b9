"""Ray clusters on the loopback interface. Every Ray process is a descendant of the test."""

import contextlib
import ipaddress
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import psutil
import pytest
import tensmith
from support.models import Graph
from tensmith import records
from tensmith.compiler import tuning_records

pytest.importorskip("ray")

TIMEOUT_SECONDS = 600
TENSMITH = [sys.executable, "-m", "tensmith"]
X = np.random.default_rng(0).standard_normal((40_000, 16), np.float32)


def wait_until(attempt):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def list_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def get_process_title(process):
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def start_process(command, **options):
    """On exit, checks that every process in the yielded list has terminated."""
    children = []
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process, children
            wait_until(lambda: all(map(has_exited, children)))
        finally:
            for child in list_descendants(process) if process.poll() is None else children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()


def assert_loopback_only(processes):
    """The dashboard server is the component that would query cloud metadata services."""
    assert not any("dashboard.py" in get_process_title(process) for process in processes)
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for link in process.net_connections("inet"):
                addresses |= {
                    end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end
                }
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses


@pytest.fixture(scope="module")
def work_directory():
    """Holds a model, records and local results. The path is short, for Ray's sockets."""
    g = Graph()
    y = g.input(["n", 16], name="x")
    for shape in ([16, 1024], [1024, 1024], [1024, 1024], [1024, 4]):
        y = g.Tanh(g.MatMul(y, g.random(shape) / 16))
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", directory)
        # Ray starts a dozen interpreters, which time out without a bytecode cache.
        patch.setenv("PYTHONPYCACHEPREFIX", f"{directory}/bytecode")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.chdir(directory)
        onnx.save(g.model(y), "model.onnx")
        tensmith.compile("model.onnx").save("model.so")
        records.write("in.tfrecord", records.encode({"x": X}))
        subprocess.run(
            [*TENSMITH, "batch", "model.so", "in.tfrecord", "-o", "local.npy"], check=True
        )
        yield Path(directory)


class Cluster(NamedTuple):
    process: Any
    address: str
    environment: dict

    def run(self, *command):
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )

    def run_python(self, script):
        return self.run(sys.executable, "-c", script, self.address)


@pytest.fixture(scope="module")
def cluster(work_directory):
    command = [sys.executable, Path(__file__).with_name("two_nodes.py")]
    with start_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as (
        process,
        children,
    ):
        address, environment = json.loads(process.stdout.readline())
        yield Cluster(process, address, {**os.environ, **environment})
        children += list_descendants(process)
        process.stdin.close()
        process.wait(TIMEOUT_SECONDS)


def test_local_cluster_uses_loopback_and_shuts_down(work_directory):
    command = [*TENSMITH, "batch", "model.so", "-", "-o", "own.npy", "--ray"]
    with start_process(command, stdin=subprocess.PIPE) as (job, children):
        job.stdin.buffer.write(Path("in.tfrecord").read_bytes())
        wait_until(
            lambda: any(
                get_process_title(child).startswith("ray::") for child in list_descendants(job)
            )
        )
        children += list_descendants(job)
        assert_loopback_only([psutil.Process(job.pid), *children])
        job.stdin.close()
        assert job.wait(TIMEOUT_SECONDS) == 0
    assert Path("own.npy").read_bytes() == Path("local.npy").read_bytes()


def test_invalid_record_on_worker_is_reported(cluster):
    args = ["model.so", "in.tfrecord", "-o", "bad.npy", "--feature", "x=absent"]
    result = cluster.run(*TENSMITH, "batch", *args, "--ray", cluster.address)
    assert result.returncode == 4
    assert result.stderr.startswith("Error: in.tfrecord, the record at byte 0: the record has no")


def test_workers_parse_tables(cluster):
    pytest.importorskip("duckdb")
    header = ",".join(["id", *(f"x_{index}" for index in range(16))])
    rows = np.column_stack([np.arange(500), X[:500]])
    np.savetxt("in.csv", rows, "%.9g", ",", header=header, comments="")
    args = ["model.so", "in.csv", "-o", "ids.csv", "--passthrough", "id", "--shard-size", "200"]
    result = cluster.run(*TENSMITH, "batch", *args, "--ray", cluster.address)
    assert result.returncode == 0, result.stderr
    expected = np.column_stack([np.arange(500), np.load("local.npy")[:500]])
    np.testing.assert_allclose(
        np.loadtxt("ids.csv", delimiter=",", skiprows=1), expected, atol=1e-5
    )


def test_models_work_in_map_batches(cluster):
    pytest.importorskip("pyarrow")
    result = cluster.run_python("""
import sys, numpy as np, ray, tensmith
ray.init(sys.argv[1])
model = tensmith.load("model.so")
x = np.random.default_rng(0).standard_normal((50, 16), np.float32)
rows = ray.data.from_numpy(x).map_batches(lambda batch: {"y": model(batch["data"])}).take_all()
np.testing.assert_allclose([row["y"] for row in rows], model(x), atol=1e-5)
""")
    assert result.returncode == 0, result.stderr


TUNE = ["tune", "model.onnx", "-o", "log", "--input-shapes", "x:[8,16]", "--trials", "8"]
TUNE += ["--min-repeat-ms", "0", "--number", "2", "--ray"]


def test_tuning_excludes_nodes_with_different_cpu(cluster):
    result = cluster.run_python(f"""
import sys
from tensmith import cli
from tensmith.tools.tuning import ray_measurer
ray_measurer.get_cpu_name = lambda: "a Z80"
sys.exit(cli.main({TUNE} + sys.argv[1:]))
""")
    assert result.returncode == 4
    assert "and this machine's is a Z80" in result.stderr
    assert "no Ray node matches this machine" in result.stderr
    assert not Path("log").exists() or not tuning_records.read_records("log")


def test_tuning_on_both_nodes(cluster):
    result = cluster.run(*TENSMITH, *TUNE, cluster.address)
    assert result.returncode == 0, result.stderr
    assert "Measuring on 2 Ray node(s)" in result.stdout
    assert sum(not record.confirmed for record in tuning_records.read_records("log")) == 8
    model = tensmith.compile("model.onnx", shapes={"x": [8, 16]}, tuning_records="log")
    np.testing.assert_allclose(model(X[:8]), np.load("local.npy")[:8], atol=1e-4)


# This must run last, since it removes a node from the cluster.
def test_records_are_processed_exactly_once_after_worker_and_node_failure(cluster):
    def kill_busy_worker():
        for worker in list_descendants(cluster.process):
            if get_process_title(worker).startswith("ray::_score_on_ray"):
                worker.suspend()
                wait_until(lambda w=worker: w.status() == psutil.STATUS_STOPPED)
                if get_process_title(worker).startswith("ray::_score_on_ray"):
                    worker.kill()
                    return True
                worker.resume()
        return False

    data = Path("in.tfrecord").read_bytes()
    command = [*TENSMITH, "batch", "model.so", "-", "-o", "parts", "--output-format", "npy"]
    command += ["--shard-size", "10240", "--ray", cluster.address]
    with start_process(command, stdin=subprocess.PIPE, env=cluster.environment) as (job, _):

        def send_records():
            job.stdin.buffer.write(data)
            job.stdin.flush()

        sent = 1
        send_records()
        while not kill_busy_worker():
            sent += 1
            send_records()
        assert_loopback_only([psutil.Process(job.pid), *list_descendants(cluster.process)])
        send_records()
        print(file=cluster.process.stdin, flush=True)
        assert cluster.process.stdout.readline() == "killed\n"
        send_records()
        job.stdin.close()
        assert job.wait(TIMEOUT_SECONDS) == 0
    actual = np.concatenate([np.load(path) for path in sorted(Path("parts").glob("part-*"))])
    np.testing.assert_array_equal(actual, np.tile(np.load("local.npy"), (sent + 2, 1)))
