"""tensmith.compile, tensmith.load and calling a model."""

import gc
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import assert_outputs, check_model, create_float64_reference


@pytest.fixture(scope="module")
def model(classifier):
    return tensmith.compile(classifier)


@pytest.fixture
def inputs(classifier):
    return make_random_inputs(classifier, batch=4)


def assert_same_bits(outputs, expected):
    assert [a.tobytes() for a in outputs] == [a.tobytes() for a in expected]


def compile_adder(amount):
    return tensmith.compile(
        parse_model("(float[1] x) => (y) { y = Add(x, c) }", c=np.float32(amount))
    )


def test_model_reports_signature(model):
    float32 = np.dtype(np.float32)
    assert model.inputs == (("x", float32, ("batch", 8)), ("bias", float32, ("batch", 1)))
    assert model.outputs == (("scores", float32, ("batch", 5)), ("logits", float32, ("batch", 5)))
    assert "(x: float32[batch, 8], bias: float32[batch, 1]) -> (scores: " in repr(model)


@pytest.mark.parametrize("source", ["model.onnx", Path("model.onnx")])
def test_path_and_model_proto_compile_identically(directory, source, model, inputs):
    assert_same_bits(tensmith.compile(source).run(inputs), model.run(inputs))


@pytest.mark.parametrize("name", ["m.so", "m.tar", "no_suffix", "it's $a né.so", "\udcff.so"])
def test_save_and_load(directory, model, inputs, name):
    model.save(name)
    loaded = tensmith.load(name)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    os.remove(name)
    assert_same_bits(loaded.run(inputs), model.run(inputs))
    loaded.save(directory / "again.so")
    assert_same_bits(tensmith.load(directory / "again.so").run(inputs), model.run(inputs))


def test_package_contains_library_and_signature(directory, model):
    model.save("model.so")
    model.save("model.tar")
    with tarfile.open("model.tar", "r:") as tar:
        assert tar.extractfile("mod.so").read() == Path("model.so").read_bytes()
        signature = json.load(tar.extractfile("mod.json"))
    assert signature["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["batch", 8]}


def test_compilation_is_deterministic(directory, classifier, model):
    model.save("first.so")
    tensmith.compile(classifier).save("second.so")
    assert Path("first.so").read_bytes() == Path("second.so").read_bytes()


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_load_reads_replaced_file(directory, name):
    compile_adder(1).save(directory / name)
    old = tensmith.load(directory / name)
    compile_adder(2).save(directory / name)
    assert (old([0]), tensmith.load(directory / name)([0])) == (1, 2)


def test_save_preserves_symlinks_and_permissions(directory, model):
    Path("real.so").touch(0o640)
    Path("link.so").symlink_to("real.so")
    model.save("link.so")
    assert Path("link.so").is_symlink()
    assert Path("real.so").stat().st_mode & 0o777 == 0o640
    assert tensmith.load(directory / "real.so").inputs == model.inputs


def test_shapes_specialize_named_dimension(classifier, inputs):
    fixed = tensmith.compile(classifier, shapes={"x": (np.int64(4), 8)})
    assert [spec.shape for spec in fixed.inputs + fixed.outputs] == [(4, 8), (4, 1), (4, 5), (4, 5)]
    assert_outputs(fixed, inputs, create_float64_reference(classifier)(inputs))


@pytest.mark.parametrize("dynamic", [None, -1, "rows"])
def test_shapes_make_static_dimension_dynamic(dynamic):
    source = parse_model("(float[1, 2] x) => (y) { y = Neg(x) }")
    model = tensmith.compile(source, shapes={"x": [dynamic, 2]})
    assert model(np.ones((3, 2), np.float32)).tolist() == [[-1, -1]] * 3


def test_shape_assertion_error_reports_sizes():
    model = tensmith.compile(
        parse_model("(float[a] x, float[b] y) => (z) { [join] z = Add(x, y) }")
    )
    with pytest.raises(ValueError, match=r'Add "join".*a = 2, b = 3'):
        model([1, 2], [1, 2, 3])


def test_thread_count_option(directory, classifier):
    assert 1 <= tensmith.compile(classifier).threads <= len(os.sched_getaffinity(0))
    model = tensmith.compile(classifier, threads=3)
    model.save("model.tar")
    assert (model.threads, tensmith.load("model.tar", threads=5).threads) == (3, 5)


def test_call_accepts_positional_and_keyword_inputs(model, inputs):
    expected = model.run(inputs)
    x, bias = inputs.values()
    assert type(expected) is list
    for outputs in (model(x, bias), model(x, bias=bias), model(bias=bias, x=x)):
        assert type(outputs) is tuple
        assert_same_bits(outputs, expected)


def test_single_output_is_returned_without_tuple():
    model = compile_adder(2)
    assert type(model([1])) is np.ndarray
    assert model.run({"x": [1]}) == [model([1])] == [3]


def test_model_without_inputs():
    g = Graph()
    check_model(g.model(g.Exp(g.random([3]))), {})


def copy_unaligned(x):
    return np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "column_major": np.asfortranarray,
    "strided": lambda x: x.repeat(3, axis=1)[:, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read_only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "byte_swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": copy_unaligned,
    "record_field": lambda x: np.rec.fromarrays([x, x > 0]).view(np.ndarray)["f0"],
    "list": np.ndarray.tolist,
    "tensor": tensmith.ffi.from_dlpack,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_call_accepts_any_input_layout(model, inputs, layout):
    converted = {name: LAYOUTS[layout](array) for name, array in inputs.items()}
    assert_same_bits(model.run(converted), model.run(inputs))


def test_broadcast_and_empty_views(model, inputs):
    x, bias = np.broadcast_to(inputs["x"][0], (4, 8)), inputs["bias"]
    assert_same_bits(model(x, bias), model(x.copy(), bias))
    assert model(x[:0], bias[:0])[0].shape == (0, 5)


def test_python_scalars_convert_to_input_dtype():
    model = tensmith.compile(parse_model("(int8 x) => (y) { y = Neg(x) }"))
    assert model(5) == -5
    with pytest.raises(TypeError, match="int8"):
        model(0.5)
    with pytest.raises(OverflowError, match="300"):
        model(300)


def test_inputs_are_unmodified_and_outputs_do_not_alias():
    g = Graph()
    name = g.input([2, 3])
    doubled = g.Add(name, name)
    model = tensmith.compile(g.model(name, g.Flatten(name), doubled, doubled, g.constant([1, 2])))
    x = g.random([2, 3])
    original = x.copy()
    first, second = model(x), model(x)
    expected = [output.copy() for output in second]
    for output in first:
        output.fill(7)
    assert_same_bits([x, *model(x)], [original, *expected])
    assert not np.shares_memory(second[2], second[3])
    del model, first
    gc.collect()
    assert_same_bits(second, expected)


def test_deleted_models_release_files():
    def count_open_files():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count(
            "deleted"
        )

    compile_adder(0)([1])
    before = count_open_files()
    for amount in range(3):
        compile_adder(amount)([1])
    assert count_open_files() == before


def test_profile_reports_each_launch(model, inputs):
    matmul, softmax = model.profile(inputs)
    assert "MatMul" in matmul.nodes
    assert matmul.operations == 2 * 4 * 8 * 5
    assert softmax.nodes == 'Softmax "scores"'
    assert (softmax.source_nodes, softmax.peak_speedup) == (('Softmax "scores"',), 1)
    assert "float32[batch, 5]" in softmax.argument_shapes
    assert matmul.seconds > 0
