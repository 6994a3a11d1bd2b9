"""Compares compiled models with eager PyTorch. Import it only after importorskip("torch")."""

import tensmith
import torch
from torch.utils import _pytree as pytree

from support.reference import RELATIVE_ERROR, assert_close


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def export_program(model, *inputs, dynamic=None):
    """`dynamic` has an entry for each input, as torch.export takes them."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic = Function(model), dynamic and (dynamic,)
    return torch.export.export(model.eval(), inputs, dynamic_shapes=dynamic)


def assert_same(actual, expected, error=RELATIVE_ERROR):
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    for i, (actual_leaf, expected_leaf) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(actual_leaf, torch.Tensor | int):
            actual_leaf = torch.from_dlpack(tensmith.ffi.from_dlpack(actual_leaf))
        actual_leaf, expected_leaf = (
            torch.as_tensor(actual_leaf).detach(),
            torch.as_tensor(expected_leaf).detach(),
        )
        assert actual_leaf.dtype == expected_leaf.dtype, (
            f"output {i} is {actual_leaf.dtype}, not {expected_leaf.dtype}"
        )
        if actual_leaf.is_floating_point():
            actual_leaf, expected_leaf = actual_leaf.double(), expected_leaf.double()
        assert_close(actual_leaf.numpy(), expected_leaf.numpy(), f"output {i}", error)


def check_program(model, *input_sets, dynamic=None, error=RELATIVE_ERROR):
    """Exports with the first set of inputs, compiles once, and compares on every set."""
    compiled = tensmith.compile(export_program(model, *input_sets[0], dynamic=dynamic))
    for inputs in input_sets:
        with torch.no_grad():
            assert_same(compiled(*inputs), model(*inputs), error)
    return compiled
