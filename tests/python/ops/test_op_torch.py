"""Custom ops on PyTorch's tensors, and as torch.library ops in compiled models."""

import numpy as np
import pytest
import tensmith
from numpy.testing import assert_array_equal
from support.commands import TVMC, run_command
from support.op_libraries import build_c_library
from tensmith import ops

torch = pytest.importorskip("torch")

X = torch.arange(10.0)
AUTO = torch.export.Dim.AUTO


class FunctionModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def functions(samples):
    """A function that calls several custom ops, and its PyTorch equivalent."""
    ops.register_with_torch()
    cut, windows, join = samples.cut, samples.windows, samples.join

    def run_custom_ops(x):
        _, round_trip, total = cut(x * 2, at=1)
        rows = windows(round_trip, 3, stride=2)
        return join(None, [rows, -rows])[0] + total

    def run_reference(x):
        rows = (x * 2)[1:].unfold(0, 3, 2)
        return torch.cat([rows, -rows]) + 2 * x.sum()

    return run_custom_ops, run_reference


def test_torch_inputs_return_torch_tensors(samples, functions):
    run_custom_ops, run_reference = functions
    assert torch.equal(run_custom_ops(X), run_reference(X))
    matrix = X.reshape(2, 5).bfloat16().T
    assert torch.equal(samples.join(matrix, [matrix])[0], torch.cat([matrix, matrix]))
    assert torch.equal(samples.Take(X, np.array([2, 1])), X[[2, 1]])
    assert samples.windows(X.to("meta"), 4).shape == (7, 4)


def test_backward_raises_error(samples, functions):
    y = samples.windows(X.clone().requires_grad_(), 2)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()


def test_opcheck_passes(functions):
    torch.library.opcheck(torch.ops.samples.cut.default, (X, 3))


def test_exported_program_compiles_with_dynamic_sizes(functions):
    run_custom_ops, run_reference = functions
    length = {0: AUTO}
    model = tensmith.compile(
        torch.export.export(FunctionModule(run_custom_ops), (X,), dynamic_shapes=(length,))
    )
    for x in (X, X[:7], torch.arange(33.0)):
        assert_array_equal(model(x), run_reference(x))


def test_all_attribute_types_reach_compiled_model(samples, functions):
    def echo_attributes(x):
        return samples.echo(x, flag=False, rate=2, floats=[1, 0.1], words=["'"], lambda_=5)

    model = tensmith.compile(torch.export.export(FunctionModule(echo_attributes), (X,)))
    assert_array_equal(model(X), echo_attributes(X.numpy()))


def test_torch_compile_captures_ops_in_one_graph(functions):
    run_custom_ops, run_reference = functions
    assert torch.equal(
        torch.compile(run_custom_ops, backend="tensmith", fullgraph=True)(X), run_reference(X)
    )


def test_library_implements_user_torch_op(tmp_path):
    @torch.library.custom_op("theirs::twice", mutates_args=())
    def double_values(x: torch.Tensor) -> torch.Tensor:
        return x + x

    double_values.register_fake(torch.empty_like)
    program = torch.export.export(FunctionModule(double_values), (X,))
    with pytest.raises(NotImplementedError, match=r"theirs\.twice\.default"):
        tensmith.compile(program)
    ops.load(build_c_library(tmp_path / "lib.so", name="theirs::twice"))
    assert_array_equal(tensmith.compile(program)(X), 2 * X)


def test_tvmc_compiles_saved_program(functions, samples_path, tmp_path):
    run_custom_ops, run_reference = functions
    torch.export.save(
        torch.export.export(FunctionModule(run_custom_ops), (X,)), tmp_path / "model.pt2"
    )
    flags = ["--custom-ops", samples_path, "-o", "model.so"]
    run_command(*TVMC, "compile", "model.pt2", *flags, cwd=tmp_path)
    assert_array_equal(tensmith.load(tmp_path / "model.so")(X), run_reference(X))
