"""Runs the manual's examples and checks its links.

The kernel language's examples run in kernel/, and the packaging examples in test_install.py.
"""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import tensmith
import tvm_ffi
from support.commands import run_command
from support.models import Graph, parse_model
from support.reference import assert_close, create_float64_reference
from tensmith import records

from support import ROOT

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("apps/*/README.md")),
]


def extract_code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run_python(*sources, **names):
    names |= {"np": np, "onnx": onnx, "tensmith": tensmith}
    for source in sources:
        exec(source, names)
    return names


def run_shell(*scripts):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return run_command("bash", "-ec", "\n".join(scripts), env=os.environ | {"PATH": path})


def extract_commands(page, *programs):
    lines = [line for text in extract_code_blocks(page, "sh") for line in text.splitlines()]
    return [line for line in lines if line.startswith(programs)]


@pytest.fixture(autouse=True)
def linked_apps(directory):
    (directory / "apps").symlink_to(ROOT / "apps")


def test_readme_examples():
    assert "mean (ms)" in run_shell(*extract_commands("README.md", "tvmc"))
    assert run_python(*extract_code_blocks("README.md"))["probabilities"].shape == (5, 10)


def test_python_and_deployment_examples():
    images = np.zeros((3, 1, 8, 8), np.float32)
    sources = extract_code_blocks("docs/getting-started/python.md") + extract_code_blocks(
        "docs/guides/deploy.md"
    )
    probabilities = run_python(*sources, tvm_ffi=tvm_ffi, images=images)["probabilities"]
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


def test_c_deployment_example(directory):
    (directory / "main.c").write_text(extract_code_blocks("docs/guides/deploy.md", "c")[0])
    printed = run_shell(extract_code_blocks("docs/guides/deploy.md", "sh")[0], "./a.out")
    expected = tensmith.load("digits.tar")(np.zeros((1, 1, 8, 8), np.float32))[0, 0]
    assert float(printed.split()[-1]) == pytest.approx(expected, rel=1e-4)


def test_cpp_deployment_example(directory):
    model = tensmith.compile("apps/demo/digits.onnx")
    model.save("digits.so")
    (directory / "main.cpp").write_text(extract_code_blocks("docs/guides/deploy.md", "cpp")[0])
    project = "cmake_minimum_required(VERSION 3.20)\nproject(app)\nadd_executable(app main.cpp)\n"
    (directory / "CMakeLists.txt").write_text(
        project + extract_code_blocks("docs/guides/deploy.md", "cmake")[0]
    )
    run_shell(
        'cmake -GNinja -B app -Dtensmith_DIR="$(tensmith config --cmake-dir)"', "ninja -C app"
    )
    expected = model(np.full((1, 1, 8, 8), 0.5, np.float32))[0, 0]
    assert float(run_shell("app/app")) == pytest.approx(expected, rel=1e-4)


def test_ffi_examples(directory):
    first, _, with_a_class = extract_code_blocks("docs/guides/ffi.md", "cpp")
    (directory / "kernels.cpp").write_text(f"{first}using namespace tensmith::ffi;\n{with_a_class}")
    assert run_shell(*extract_code_blocks("docs/guides/ffi.md", "sh")).startswith("3\n")
    assert "def add(" in (directory / "kernels.pyi").read_text()
    kernels = tensmith.ffi.load_module("kernels.so")
    assert (
        run_python(extract_code_blocks("docs/guides/ffi.md")[0], kernels=kernels)["counter"].count
        == 7
    )


@pytest.fixture
def run_page_commands():
    """Runs a page's tvmc commands on the classifier, and returns the inputs that it saved."""
    inputs = {"x": np.ones((2, 8), np.float32), "bias": np.ones((2, 1), np.float32)}
    tensmith.compile("model.onnx").save("model.so")
    np.savez("inputs.npz", **inputs)

    def run_commands(page):
        run_shell(*extract_commands(page, "tvmc"))
        return inputs

    return run_commands


def test_tvmc_commands(run_page_commands, classifier):
    inputs = run_page_commands("docs/getting-started/tvmc.md")
    expected = create_float64_reference(classifier)(inputs)[0]
    assert_close(np.load("outputs.npz")["output_0"], expected)


def test_profiling_commands(run_page_commands):
    run_page_commands("docs/guides/profiling.md")
    assert all(text in Path("profile.html").read_text() for text in ("<svg", "MatMul", "Softmax"))


def test_tuning_commands(run_page_commands):
    run_page_commands("docs/guides/tuning.md")
    trials = map(json.loads, Path("records.jsonl").read_text().splitlines())
    assert {trial["workload"] for trial in trials} == {"float32 matmul batchx8x5"}


def test_deployment_commands(run_page_commands):
    run_page_commands("docs/guides/deploy.md")
    report = json.loads(run_shell("tvmc inspect --json model.tar"))
    assert [output["name"] for output in report["outputs"]] == ["scores", "logits"]


def test_verification_example():
    sessions = extract_code_blocks("docs/guides/checking.md", "console")
    command, *_, verdict = sessions[1].splitlines()
    assert run_shell(command.removeprefix("$ ")).splitlines()[-1] == verdict


def test_batch_examples():
    g = Graph()
    tensmith.compile(g.model(g.Neg(g.input(["n", 2], name="x")))).save("model.so")
    rows = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    for number, part in enumerate(rows):
        records.write(f"part-{number}.tfrecord", records.encode({"x": part}))
    Path("table.csv").write_text("x_1,id,x_0\n2,007,1\n")
    run_shell(*extract_commands("docs/guides/batch.md", "tensmith")[:2])
    assert pq.read_table("scores.parquet").to_pylist() == [{"id": "007", "Neg0": [-1, -2]}]
    np.testing.assert_array_equal(np.load("scores.npy"), -rows.reshape(6, 2))


def test_pytorch_examples():
    pytest.importorskip("torch")
    assert run_python(*extract_code_blocks("docs/guides/pytorch.md"))["scores"].shape == (5, 4)
    run_shell(*extract_commands("docs/guides/pytorch.md", "tvmc"))
    assert tensmith.load("network.so").inputs[0].shape == (16, 8)


def test_torch_compile_examples():
    pytest.importorskip("torch")
    assert run_python(*extract_code_blocks("docs/guides/torch-compile.md"))["scores"].shape == (
        5,
        4,
    )


def test_records_examples(capsys):
    run_python(*extract_code_blocks("docs/guides/records.md"))
    assert capsys.readouterr().out.splitlines()[-3:] == ["(4, 8, 8)", "100", "100"]


def test_operator_examples():
    body = "y = ReduceSum <keepdims = 0> (x, axes)"
    onnx.save(
        parse_model(f"(float[2, 3, 4] x, int64[2] axes) => (float[3] y) {{ {body} }}"), "model.onnx"
    )
    names = run_python(
        *extract_code_blocks("docs/reference/operators.md"),
        x=np.ones((2, 3, 4), "f4"),
        axes=np.array([0, 2]),
    )
    assert names["outputs"][0].tolist() == [8, 8, 8]
    run_shell(*extract_commands("docs/reference/operators.md", "tvmc"))
    assert [spec.name for spec in tensmith.load("module.tar").inputs] == ["x"]


def test_state_examples():
    g = Graph()
    embeddings = g.Gather(g.random([9, 4]), g.input([1, "count"], np.int64))
    present = g.Concat(g.input([1, "past", 4], name="past.0"), embeddings, axis=1, name="present.0")
    logits = g.MatMul(g.ReduceMean(present, [1]), g.random([4, 9]))
    onnx.save(g.model(logits, present), "decoder.onnx")
    names = run_python(*extract_code_blocks("docs/guides/state.md"), prompt=[[1, 2]])
    assert len(names["session"].state["past.0"]) == 3


def test_tvmc_python_and_tuning_examples(directory):
    g = Graph()
    pooled = g.GlobalAveragePool(g.input(["n", 3, 224, 224], name="image"))
    onnx.save(g.model(pooled), "model.onnx")
    names = run_python(
        extract_code_blocks("docs/getting-started/migrating.md")[-1],
        image=np.ones((1, 3, 224, 224), np.float32),
    )
    assert names["result"].get_output("output_0").ravel().tolist() == pytest.approx([1, 1, 1])
    (directory / "records.jsonl").touch()
    assert (
        run_python(*extract_code_blocks("docs/guides/tuning.md"))["model"].inputs[0].name == "image"
    )


def test_custom_op_examples(directory):
    source = extract_code_blocks("docs/guides/custom-ops.md", "cpp")[0]
    (directory / "ops.cpp").write_text(source)
    include = f"-I{tensmith.ffi.config.get_include_dir()}"
    run_command("c++", "-std=c++20", "-shared", "-fPIC", include, "ops.cpp", "-o", "libops.so")
    library, x = tensmith.ops.load(directory / "libops.so"), np.ones((2, 3), np.float32)
    run_python(*extract_code_blocks("docs/guides/custom-ops.md"), x=x)
    np.testing.assert_array_equal(library.scale(x), 2 * x)


def list_anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs/generate.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_generated_sections_are_current(generator, page):
    assert page.read_text() == generator["render_page"](page), "run docs/generate.py"
