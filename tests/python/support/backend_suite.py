"""Loads and runs the cases of ONNX's backend suite that ship in the onnx package."""

import functools
import json
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner
from tensmith import onnx_backend

from support import TESTS


@functools.cache
def load_cases():
    """Returns the cases by name, except the `real` kind, which would download models."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        loaded = [*loader.load_model_tests(kind="node"), *loader.load_model_tests(kind="simple")]
    return {case.name: case for case in sorted(loaded, key=lambda case: case.name)}


@functools.cache
def load_unsupported_cases():
    """Maps each unsupported case to its reason and a pattern that its error must match."""
    groups = json.loads((TESTS / "frontends/onnx/backend_unsupported.json").read_text())
    return {name: group for group in groups for name in group["cases"]}


def load_model(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def load_data_sets(case):
    def to_array(value):
        return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value

    def read_tensors(directory, stem):
        count = len(list(directory.glob(f"{stem}_*.pb")))
        return [onnx.load_tensor(directory / f"{stem}_{i}.pb") for i in range(count)]

    stored = case.data_sets or [
        (read_tensors(directory, "input"), read_tensors(directory, "output"))
        for directory in sorted(Path(case.model_dir).glob("test_data_set_*"))
    ]
    return [([*map(to_array, inputs)], [*map(to_array, outputs)]) for inputs, outputs in stored]


def is_counted(case):
    """Whether it is a node case of the default domain with numeric tensors in and out."""
    if case.kind != "node":
        return False
    graph = load_model(case).graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    is_default = all(node.domain in ("", "ai.onnx") for node in graph.node)
    return is_default and not types & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}


def run_case(case, reference=None):
    """Compares as ONNX's runner does, with the case's tolerances.

    `reference(model)(inputs by name)` replaces the case's expected outputs.
    """
    model = load_model(case)
    prepared = onnx_backend.prepare(model)
    sets = load_data_sets(case)
    assert sets
    for inputs, expected in sets:
        if reference:
            named = dict(zip([value.name for value in model.graph.input], inputs, strict=True))
            pairs = zip(reference(model)(named), expected, strict=True)
            expected = [y.astype(declared.dtype) for y, declared in pairs]
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
