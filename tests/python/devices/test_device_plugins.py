"""Discovery, ABI versioning and error handling of device plugins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.models import build_small_cnn, parse_model
from support.reference import check_sizes
from tensmith import devices
from tensmith.ffi.config import get_include_dir

TEMPLATE = Path(tensmith.__file__).parent / "distribution/templates/device/src/device.c.in"
WORD = 8
REQUIRED_BYTES = 14 * WORD  # To the end of `launch`.
DOUBLE = parse_model("(float[n] x) => (y) { y = Add(x, x) }")


def build_plugin(directory, name, change="", table_bytes=REQUIRED_BYTES + WORD, file_name=None):
    directory.mkdir(parents=True, exist_ok=True)
    source = directory / f"{name}.c"
    source.write_text(TEMPLATE.read_text().replace("@NAME@", name))
    library = directory / f"libtensmith_device_{file_name or name}.so"
    command = ["cc", "-shared", "-fPIC", f"-I{get_include_dir()}", f'-DDEVICE_SOURCE="{source}"']
    command += [f"-DTABLE_BYTES={table_bytes}", f"-DCHANGE={change}", "-o", library]
    subprocess.run([*command, "-xc", Path(__file__).with_name("plugin.c.in")], check=True)
    return library


@pytest.mark.parametrize(("name", "table_bytes"), [("shorter", REQUIRED_BYTES), ("longer", 1024)])
def test_shorter_or_longer_function_table_runs_models(tmp_path, name, table_bytes):
    assert devices.load(build_plugin(tmp_path, name, table_bytes=table_bytes)) == name
    model = check_sizes(build_small_cnn(), [{"n": 2}], compiler=lambda m: tensmith.compile(m, name))
    assert model.target.startswith(f"{name}, llvm")
    launches = model.profile({"x0": np.zeros((1, 3, 20, 20), np.float32)})
    assert 0 < launches[0].seconds <= launches[-1].start < 60


@pytest.mark.parametrize(
    ("change", "table_bytes", "reason"),
    [
        ("table.copy = NULL", 200, "lacks required members: copy$"),
        ("", REQUIRED_BYTES - 2 * WORD, "lacks required members: find_kernel, launch$"),
        (
            "table.version = 2",
            16,
            "has version 2 of the interface, and this tensmith has version 1",
        ),
        (
            "table.wait = (void*)get_device_count",
            200,
            "has wait without create_stream, destroy_stream, fini",
        ),
        ('table.kernel_format = "spirv"', 200, 'kernel_format must be .*, got "spirv"'),
        ('table.name = "llvm"', 200, 'device name "llvm" is invalid or reserved'),
        ('table.name = "cuda"', 200, "cuda is already registered by tensmith itself"),
    ],
)
def test_invalid_function_table_is_rejected(tmp_path, change, table_bytes, reason):
    with pytest.raises(OSError, match=f"cannot load {tmp_path}.*{reason}"):
        devices.load(build_plugin(tmp_path, "bad", change, table_bytes))


def test_duplicate_device_name_is_rejected(tmp_path):
    first, second = (build_plugin(tmp_path / directory, "twin") for directory in "ab")
    assert devices.load(first) == devices.load(first) == "twin"
    with pytest.raises(
        OSError, match=f"{second}: the device twin is already registered by {first}"
    ):
        devices.load(second)


def test_failing_plugins_are_listed_with_usable_plugins(tmp_path, monkeypatch, tvmc):
    valid = build_plugin(tmp_path, "good")
    build_plugin(tmp_path, "crashing", "abort()")
    build_plugin(tmp_path, "unlinked", "extern void absent(void); absent()")
    build_plugin(tmp_path, "other", file_name="misnamed")
    (tmp_path / "libtensmith_device_cut.so").write_bytes(valid.read_bytes()[:3000])
    monkeypatch.setenv("TENSMITH_DEVICE_PATH", f"/nowhere:{tmp_path}")
    monkeypatch.setattr(
        devices,
        "_get_device_libraries",
        filter_by_directory(tmp_path, devices._get_device_libraries()),
    )

    status, stdout, _ = tvmc("devices")
    table, problems = stdout.split("Not usable:")
    assert status == 0
    assert f"good:0 The good device {valid}" in " ".join(table.split())
    problems = dict(line.strip().split(": ", 1) for line in problems.strip().splitlines())
    assert problems["crashing"] == "the device probe crashed: Aborted"
    assert "undefined symbol: absent" in problems["unlinked"]
    assert "its device is called other, not misnamed" in problems["misnamed"]
    assert "cannot load" in problems["cut"]
    np.testing.assert_array_equal(tensmith.compile(DOUBLE, "good")([1, 2]), [2, 4])
    with pytest.raises(OSError, match="undefined symbol: absent"):
        tensmith.compile(DOUBLE, "unlinked")


def filter_by_directory(directory, libraries):
    """Excludes the plugins that other tests have loaded."""
    return lambda: {
        name: path for name, path in libraries.items() if path.startswith(str(directory))
    }


def test_entry_point_locates_plugin_without_import(tmp_path):
    build_plugin(tmp_path / "announcer/lib", "announced")
    (tmp_path / "announcer/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "announcer-1.dist-info").mkdir()
    (tmp_path / "announcer-1.dist-info/METADATA").write_text("Name: announcer\nVersion: 1\n")
    entries = "[tensmith.devices]\nannounced = announcer\norphan = no_such_package\n"
    (tmp_path / "announcer-1.dist-info/entry_points.txt").write_text(entries)

    def run_python(*arguments, directories):
        path = os.pathsep.join([*map(str, directories), os.environ.get("PYTHONPATH", "")])
        command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    listed = json.loads(
        run_python("-m", "tensmith", "devices", "--json", directories=[tmp_path]).stdout
    )
    kinds = {kind["name"]: kind for kind in listed}
    assert [device["name"] for device in kinds["announced"]["devices"]] == ["announced:0"]
    assert "no_such_package, which is not installed" in kinds["orphan"]["problem"]

    devices.load(tmp_path / "announcer/lib/libtensmith_device_announced.so")
    tensmith.compile(DOUBLE, "announced").save(tmp_path / "model.so")
    script = f"import tensmith; print(tensmith.load({str(tmp_path / 'model.so')!r})([4]))"
    assert run_python("-c", script, directories=[tmp_path]).stdout == "[8.]\n"
    assert (
        "the device announced is not installed" in run_python("-c", script, directories=[]).stderr
    )


def test_checker_reports_conformance_failures(tmp_path, tvmc):
    library = build_plugin(
        tmp_path, "faulty", "table.copy = copy_truncated; table.describe = (void*)8"
    )
    status, _, stderr = tvmc("devices", "--check", library)
    assert (status, stderr) == (4, "Error: the device probe crashed: Segmentation fault\n")

    library = build_plugin(tmp_path, "sloppy", "table.copy = copy_truncated")
    status, stdout, _ = tvmc("devices", "--check", library, "--json")
    checks = {check["name"]: (check["outcome"], check["reason"]) for check in json.loads(stdout)}
    assert status == 3
    assert checks["copies"] == ("failed", "`copy` must write exactly the destination range")
    assert (checks["memory"], checks["streams"]) == (("passed", ""), ("absent", ""))
