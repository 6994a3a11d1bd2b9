"""The documented limits, and robustness against a full disk, a kill or a large graph."""

import io
import os
import re
import signal
import subprocess
import sys
import tarfile

import numpy as np
import onnx
import pytest
import tensmith
from support.commands import run_command
from support.models import Graph, parse_model

CAPPED = """
import resource, sys, tensmith
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
try:
    print(tensmith.compile(sys.argv[1], threads=1))
except (ValueError, NotImplementedError) as error:
    print("rejected:", error)
"""


def build_constant_of_shape(shape, then="y = Add(x, c)"):
    return parse_model(f"(float x) => (y) {{ c = ConstantOfShape(s) {then} }}", s=np.int64(shape))


def build_nested_ifs(depth):
    model = parse_model("(bool x) => (y) { y = Not(x) }")
    graph = model.graph
    for level in range(depth):
        del graph.node[:]
        node = graph.node.add(op_type="If", input=["x"], output=[graph.output[0].name])
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.output.add(name=f"y{level}")
            graph.node.add(op_type="Not", input=["x"], output=[f"y{level}"])
    return model


@pytest.mark.parametrize(
    ("make", "expected_output"),
    [
        (lambda: build_constant_of_shape([1] * 33), "rejected: .*32"),
        (lambda: build_constant_of_shape([2**40, 2**40]), "rejected: "),
        (lambda: build_constant_of_shape([2**20, 2**20]), r"y: float32\[1048576, 1048576\]"),
        (
            lambda: build_constant_of_shape([2**17, 2**17], "e = Exp(c) y = Add(x, e)"),
            r"\[131072, 131072\]",
        ),
        (lambda: build_nested_ifs(150), "rejected: "),
    ],
    ids=["rank", "size", "huge result", "huge constant", "nesting"],
)
def test_extreme_models_compile_in_bounded_memory(tmp_path, make, expected_output):

    (tmp_path / "model.onnx").write_bytes(make().SerializeToString())
    assert re.search(
        expected_output, run_command(sys.executable, "-c", CAPPED, tmp_path / "model.onnx")
    )


def test_package_extraction_prevents_path_traversal(tmp_path, classifier, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    tensmith.compile(classifier).save(tmp_path / "model.tar")
    with tarfile.open(tmp_path / "model.tar", "a") as package:
        for name in ("../escaped", "../../escaped", str(tmp_path / "escaped")):
            package.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert len(tensmith.load(tmp_path / "model.tar").outputs) == 2
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_killed_save_preserves_existing_model(tmp_path, classifier, name):
    tensmith.compile(classifier).save(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    # The signal ends the process in the middle of a write.
    script = """if True:
        import resource, signal, sys, tensmith
        model = tensmith.load(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        model.save(sys.argv[1])
    """
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / name], env=variables)
    assert killed.returncode == -signal.SIGXFSZ
    assert (tmp_path / name).read_bytes() == before


def test_repeated_layers_share_kernels():
    def count_unique_kernels(layers):
        g = Graph()
        x = g.input([7, 32])
        for _ in range(layers):
            x = g.LayerNormalization(g.Add(x, g.MatMul(x, g.random([32, 32]))), g.random([32]))
        launches = tensmith.compile(g.model(x)).profile({"x0": g.random([7, 32])})
        return len({launch.kernel for launch in launches})

    assert count_unique_kernels(200) == count_unique_kernels(20)
