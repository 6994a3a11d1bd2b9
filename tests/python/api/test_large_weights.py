"""A model whose weights exceed 2 GB, the limit of a protobuf and of a 32-bit offset."""

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph
from support.reference import assert_close

from support import emulation

pytestmark = pytest.mark.large

WIDTH, LAYERS = 8192, 9


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The model's path, an input and the expected output."""
    directory = tmp_path_factory.mktemp("large")
    g = Graph()
    x = g.random([2, WIDTH])
    value, expected = g.input(["n", WIDTH]), x.astype(np.float64)
    for layer in range(LAYERS):
        weights = (g.rng.random((WIDTH, WIDTH), np.float32) - 0.5) * np.float32(4 / WIDTH**0.5)
        weights.tofile(directory / f"w{layer}")
        tensor = onnx.TensorProto(name=f"w{layer}", dims=weights.shape, data_type=1)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"w{layer}")
        g.initializers.append(tensor)
        value, expected = g.Tanh(g.MatMul(value, tensor.name)), np.tanh(expected @ weights)
    (directory / "model.onnx").write_bytes(g.model(value).SerializeToString())
    yield directory / "model.onnx", x, expected
    for path in directory.iterdir():
        path.unlink()


@pytest.mark.parametrize("target", ["native", "llvm", emulation.TARGET])
def test_model_over_2_gb_compiles_and_runs(request, source, target):
    path, x, expected = source
    library = path.with_name("model.so")
    model = tensmith.compile(path, target)
    model.save(library)
    assert library.stat().st_size > 2**31
    if target == emulation.TARGET:
        model = request.getfixturevalue("emulator").load(library, model)
    else:
        model = tensmith.load(library)
    assert_close(model(x), expected)
