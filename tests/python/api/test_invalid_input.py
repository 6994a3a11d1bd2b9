"""Invalid models, libraries and inputs produce the same error from Python and from tvmc."""

import errno
import os
import re
import resource
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import assert_outputs, create_float64_reference
from tensmith.compiler.frontends.onnx import load_model_proto
from tensmith.ffi import config


def assert_diagnosed(result, message):
    assert (result.status, result.stdout) == (4, "")
    assert re.search(f"(?ms)^Error: .*{message}", result.stderr), result.stderr


@pytest.fixture
def assert_model_rejected(tvmc, directory):
    """Checks the error from both interfaces, and that an existing output file is unchanged."""

    def check_rejection(path, error, message):
        with pytest.raises(error, match=f"(?s){message}"):
            tensmith.compile(path)
        Path("out.so").write_text("earlier")
        before = sorted(directory.iterdir())
        assert_diagnosed(tvmc("compile", path, "-o", "out.so"), message)
        assert Path("out.so").read_text() == "earlier"
        assert sorted(directory.iterdir()) == before

    return check_rejection


@pytest.fixture
def assert_library_rejected(tvmc):
    def check_rejection(path, message, error=OSError):
        with pytest.raises(error, match=message):
            tensmith.load(path)
        assert_diagnosed(tvmc("run", path), str(path))

    return check_rejection


def test_compile_rejects_missing_file(assert_model_rejected):
    assert_model_rejected("absent.onnx", FileNotFoundError, "absent.onnx")
    os.mkdir("directory.onnx")
    assert_model_rejected("directory.onnx", IsADirectoryError, "directory.onnx")


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "not an ONNX model"),
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
        (np.random.default_rng(0).bytes(4096), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
    ],
    ids=["empty", "html", "noise", "lfs"],
)
def test_compile_rejects_non_onnx_file(assert_model_rejected, content, message):
    Path("other.onnx").write_bytes(content)
    assert_model_rejected("other.onnx", ValueError, f"other.onnx.*{message}")


def test_compile_rejects_truncated_model(assert_model_rejected):
    original = Path("model.onnx").read_bytes()
    for length in range(1, len(original), 7):
        Path("cut.onnx").write_bytes(original[:length])
        assert_model_rejected("cut.onnx", ValueError, "cut.onnx.*is truncated")


@pytest.fixture
def external(directory):
    """The path of the classifier, saved with external data."""
    os.mkdir("parts")
    model = onnx.load("model.onnx")
    onnx.save(model, "parts/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return "parts/m.onnx"


def test_external_data_resolves_relative_to_model(external, classifier):
    inputs = make_random_inputs(classifier, batch=2)
    model = tensmith.compile(external)
    shutil.rmtree("parts")
    assert_outputs(model, inputs, create_float64_reference(classifier)(inputs))


def test_truncated_or_missing_external_data_is_rejected(external, assert_model_rejected):
    with pytest.raises(ValueError, match=r"w\.bin.*path"):
        tensmith.compile(onnx.load(external, load_external_data=False))
    os.truncate("parts/w.bin", 100)
    assert_model_rejected(external, ValueError, "w.bin.*is truncated")
    os.remove("parts/w.bin")
    assert_model_rejected(external, FileNotFoundError, "w.bin")


@pytest.mark.parametrize("location", ["../w.bin", "inner/../../w.bin", "{directory}/w.bin"])
def test_external_data_outside_model_directory_is_rejected(
    external, assert_model_rejected, directory, location
):
    os.rename("parts/w.bin", "w.bin")
    set_external_entry(external, "location", location.format(directory=directory))
    assert_model_rejected(external, ValueError, "outside the model's directory")


@pytest.mark.parametrize("target", ["../w.bin", "{directory}/w.bin", "../blobs/w.bin"])
def test_external_data_symlink_escape_is_rejected(
    external, assert_model_rejected, directory, target
):
    os.mkdir("blobs")
    shutil.copy("parts/w.bin", "blobs")
    os.rename("parts/w.bin", "w.bin")
    os.symlink(target.format(directory=directory), "parts/w.bin")
    assert_model_rejected(
        external, ValueError, "w.bin.*symbolic link.*outside the model's directory"
    )


def set_external_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    Path(path).write_bytes(model.SerializeToString())


def test_external_data_directory_symlink_escape_is_rejected(external, assert_model_rejected):
    os.renames("parts/w.bin", "parts2/w.bin")
    os.symlink("../parts2", "parts/inner")
    set_external_entry(external, "location", "inner/w.bin")
    assert_model_rejected(external, ValueError, "symbolic link.*outside the model's directory")


def move_and_link(path, destination):
    """Leaves a relative symbolic link at `path`."""
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    os.rename(path, destination)
    os.symlink(os.path.relpath(destination, os.path.dirname(path)), path)


@pytest.mark.parametrize("layout", ["inside", "beside", "hub", "hub with shared blobs"])
def test_external_data_resolves_allowed_symlinks(external, classifier, layout):
    if layout == "inside":
        move_and_link("parts/w.bin", "parts/store/w")
    elif layout == "beside":
        move_and_link("parts/w.bin", "store/w")
        move_and_link(external, "store/m")
    else:
        snapshot = "hub/models--a--b/snapshots/0123/onnx"
        os.renames("parts", snapshot)
        external = f"{snapshot}/m.onnx"
        move_and_link(external, "hub/models--a--b/blobs/aa")
        move_and_link(f"{snapshot}/w.bin", "hub/models--a--b/blobs/bb")
        if layout != "hub":
            move_and_link("hub/models--a--b/blobs/bb", "hub/blobs/cc/ccdd")
    inputs = make_random_inputs(classifier, batch=2)
    assert_outputs(tensmith.compile(external), inputs, create_float64_reference(classifier)(inputs))
    weights = load_model_proto(external).graph.initializer[0]
    assert weights.raw_data == classifier.graph.initializer[0].raw_data


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("length", "156", "length.* is 156 bytes, but its shape requires 160"),
        ("length", "164", "length.* is 164 bytes"),
        ("length", "-160", "length.*non-negative integer"),
        ("offset", "0x10", "offset.*non-negative integer"),
        ("offset", str(2**64), "offset.*non-negative integer"),
        ("offset", str(2**64 - 8), "is truncated"),
    ],
)
def test_invalid_external_data_range_is_rejected(
    external, assert_model_rejected, key, value, message
):
    set_external_entry(external, key, value)
    assert_model_rejected(external, ValueError, f'tensor "c0".*{message}')


def test_error_lists_all_unsupported_operators(assert_model_rejected):
    model = parse_model("""(float[2] x) => (d) {
        [first] a = Frobnicate(x)
        [fine] b = Relu(a)
        [second] c = Frobnicate(b)
        d = com.example.Warp(c)
    }""")
    onnx.save(model, "odd.onnx")
    message = 'Frobnicate: "first", "second".*com.example.Warp: "d"'
    assert_model_rejected("odd.onnx", NotImplementedError, message)


@pytest.mark.parametrize(
    "body, message",
    [
        ("y = MatMul(x, x)", r"MatMul.*\[2, 3\]"),
        ("t = Transpose(x) y = Add(x, t)", r"Add.*\[2, 3\].*\[3, 2\]"),
        ("i = Cast <to = 7> (x) y = Add(x, i)", "Add.*float32.*int64"),
        ("y = Relu(nowhere)", "nowhere"),
        ("z = Relu(x)", '"y"'),
        ("y = Relu(x) y = Neg(x)", "twice"),
        ("y = Add(x)", "Add"),
        ("y = Max()", "Max"),
        ("y = Concat <axis = 0> ()", "Concat"),
        ("y = Concat(x, x)", "Concat.*axis"),
        ("y = Softmax <axis = 2> (x)", "Softmax.*axis"),
        ('y = Softmax <axis = "last"> (x)', "Softmax.*axis"),
        ("y = Transpose <perm = [0, 0]> (x)", "Transpose"),
        ("s = Constant <value_ints = [4, -1]> () y = Reshape(x, s)", "Reshape"),
        ("s = Constant <value_ints = [-1, -1]> () y = Reshape(x, s)", "Reshape"),
        ("s = Constant <value_ints = [0]> () y = Slice(x, s, s, s, s)", "Slice.*step"),
        ("s = Constant <value_ints = [1, 2]> () y, z = Split(x, s)", "Split"),
        ("y = MaxPool <kernel_shape = [2, 2]> (x)", "MaxPool"),
        ("y = Conv(x, x)", "Conv"),
    ],
)
def test_invalid_graph_error_identifies_node(assert_model_rejected, body, message):
    onnx.save(parse_model(f"(float[2, 3] x) => (y) {{ {body} }}"), "bad.onnx")
    assert_model_rejected("bad.onnx", ValueError, message)


def test_truncated_initializer_is_rejected(assert_model_rejected):
    model = onnx.load("model.onnx")
    model.graph.initializer[0].raw_data = bytes(12)
    onnx.save(model, "bad.onnx")
    assert_model_rejected("bad.onnx", ValueError, "12 bytes.*160")


def make_zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    "changes, error, message",
    [
        (
            {"x": make_zeros(2, 7)},
            ValueError,
            r'"x" must be float32\[batch, 8\], but is .*\[2, 7\]',
        ),
        ({"x": make_zeros(16)}, ValueError, r'"x".*\[16\]'),
        ({"x": make_zeros(3, 8)}, ValueError, "batch is 3"),
        ({"x": make_zeros(2, 8, dtype=complex)}, TypeError, "x.*complex"),
        ({"x": np.full((2, 8), "one")}, TypeError, "'x'"),
        ({"y": make_zeros(2, 8)}, TypeError, "'y'"),
    ],
)
def test_invalid_input_is_rejected(tvmc, changes, error, message):
    model = tensmith.compile("model.onnx")
    inputs = {"x": make_zeros(2, 8), "bias": make_zeros(2, 1)} | changes
    with pytest.raises(error, match=message):
        model.run(inputs)
    model.save("model.so")
    np.savez("inputs.npz", **inputs)
    assert_diagnosed(tvmc("run", "model.so", "-i", "inputs.npz", "-o", "out.npz"), message)
    assert not os.path.exists("out.npz")


def test_invalid_call_arguments_are_rejected(classifier):
    model = tensmith.compile(classifier)
    x, bias = make_zeros(2, 8), make_zeros(2, 1)
    for call, message in [
        (lambda: model(x), "missing 'bias'"),
        (lambda: model(x, bias, bias), "takes 2"),
        (lambda: model(x, x=x), "more than one value"),
        (lambda: model(None, bias), "'x'"),
        (lambda: model(x.astype(np.float64), bias), "must be float32.*float64"),
        (lambda: model.run([x, bias]), "dict"),
        (lambda: model.profile([x, bias]), "dict"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_oversized_output_raises_error():
    g = Graph()
    rows = g.input(["n", 1, 1, 1])
    model = tensmith.compile(g.model(g.Expand(rows, [1, 2**20, 2**20, 2**15])))
    for n in (1, 2**7, 2**9):  # The last two overflow the byte count and the element count.
        with pytest.raises((MemoryError, ValueError, OverflowError)):
            model(make_zeros(n, 1, 1, 1))


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"source": 3}, TypeError, "path, an onnx.ModelProto"),
        ({"target": None}, TypeError, "target"),
        ({"precision": "int3"}, NotImplementedError, "int3"),
        ({"threads": 0}, ValueError, "threads"),
        ({"threads": 1.5}, TypeError, "threads"),
        ({"threads": 2**40}, ValueError, "threads"),
        ({"shapes": {"y": [1, 8]}}, ValueError, '"y".*"x", "bias"'),
        ({"shapes": {"x": [8]}}, ValueError, '"x" has 2 dimensions'),
        ({"shapes": {"x": [1, 9]}}, ValueError, "MatMul"),
        ({"shapes": {"x": [1.0, 8]}}, TypeError, "'x'"),
        ({"shapes": {"x": "18"}}, TypeError, "'x'"),
        ({"shapes": [[1, 8], [1, 1]]}, TypeError, "shapes"),
    ],
)
def test_invalid_option_is_rejected(classifier, options, error, message):
    with pytest.raises(error, match=message):
        tensmith.compile(**{"source": classifier} | options)


def test_load_rejects_non_model_file(assert_library_rejected):
    assert_library_rejected("absent.so", "absent.so", FileNotFoundError)
    assert_library_rejected("model.onnx", "model.onnx is not a compiled model.*tvmc compile")
    assert_library_rejected(
        config.get_lib_dir() / "libtensmith_ffi.so", "not a compiled tensmith model"
    )
    for member, message in [
        ("notes.txt", "contains no mod.so"),
        ("mod.params", "TVM.*tvmc compile"),
    ]:
        with tarfile.open("other.tar", "w") as tar:
            tar.add("model.onnx", member)
        assert_library_rejected("other.tar", message)


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_load_rejects_truncated_library(assert_library_rejected, name):
    model = tensmith.compile("model.onnx")
    model.save("whole.so")
    model.save(name)
    for length in [*range(os.path.getsize("whole.so") - 1, 0, -1001), 4, 0]:
        os.truncate(name, length)
        assert_library_rejected(name, f"{name}.*truncated")


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_failed_save_preserves_existing_file(directory, name):
    model = tensmith.compile("model.onnx")
    Path(name).write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=name) as failure:
            model.save(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    assert Path(name).read_text() == "earlier"
    assert sorted(os.listdir()) == ["model.onnx", name]


def test_unwritable_output_path_is_rejected(tvmc):
    os.mkdir("taken")
    for output, message in [
        ("absent/out.so", "absent/out.so: its directory does not exist"),
        ("taken", "taken: Is a directory"),
        ("./model.onnx", "would replace the model"),
    ]:
        assert_diagnosed(tvmc("compile", "model.onnx", "-o", output), message)


@pytest.mark.parametrize("linker", ["false", "no-such-compiler", "true"])
def test_failed_link_preserves_existing_file(tvmc, linker):
    Path("out.so").write_text("earlier")
    result = tvmc("compile", "model.onnx", "-o", "out.so", "--cross-compiler", linker)
    assert_diagnosed(result, linker)
    assert Path("out.so").read_text() == "earlier"
