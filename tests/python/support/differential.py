"""Differential tests of random graphs against ONNX Runtime and ONNX's reference evaluator.

    PYTHONPATH=tests/python python -m support.differential FIRST_SEED LAST_SEED

checks more graphs than the test suite does. It shrinks each failing graph, and writes it as a text
file that becomes a regression test in passes/shrunk_graphs/.
"""

import contextlib
import ctypes
import mmap
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import tensmith
from onnx.reference import ReferenceEvaluator
from tensmith.compiler import compile_with_report

from support.models import make_random_inputs
from support.random_graphs import build_random_model, reorder_for_seed
from support.reference import assert_close, create_ort_reference

SIZES = [(1, 1), (5, 2), (2, 19), (0, 3)]


def copy_before_guard_page(array):
    """Returns a copy that ends at an unreadable page."""
    usable = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    guard_page = ctypes.c_void_p(memory.ctypes.data + usable)
    assert ctypes.CDLL(None).mprotect(guard_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[usable - array.nbytes : usable].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def compile_unoptimized(model):
    return compile_with_report(model, opt_level=0).model


def assert_outputs_close(outputs, expected, label):
    for actual, expected_output in zip(outputs, expected, strict=True):
        assert actual.shape == expected_output.shape, (
            f"{label}: {actual.shape} is not {expected_output.shape}"
        )
        # Values are near 1 and may cancel to rounding error, so append 0.1 to bound the norm.
        assert_close(np.append(actual, 0.1), np.append(expected_output, 0.1), label)


def run_reference_evaluator(model, inputs):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, inputs)]


def has_undefined_result(model):
    """ONNX leaves means, edge pads and pooling windows undefined on empty axes."""
    return any(
        node.op_type in ("ReduceMean", "GroupNormalization", "Pad", "MaxPool", "AveragePool")
        for node in model.graph.node
    )


def check_against_evaluators(model, compilers=(tensmith.compile,), seed=0):
    """Returns how many of `SIZES` could not be compared, which only empty inputs may cause.

    Each evaluator has defects, so matching either one is sufficient.
    """
    skipped_count = 0
    builds = [compiler(reorder_for_seed(model, seed)) for compiler in compilers]
    run = create_ort_reference(model)
    for n, m in SIZES:
        inputs, label = make_random_inputs(model, seed, n=n, m=m), f"with n = {n}, m = {m}"
        guarded = {name: copy_before_guard_page(array) for name, array in inputs.items()}
        try:
            outputs, *others = [build.run(guarded) for build in builds]
        except ValueError:
            # Gathers and windows are invalid on an empty axis.
            if n == 0 and any(node.op_type in REJECTS_EMPTY_AXIS for node in model.graph.node):
                skipped_count += 1
                continue
            raise
        for other in others:
            assert_outputs_close(other, outputs, f"the two builds {label}")
        failures = []
        for evaluate in (run, lambda inputs: run_reference_evaluator(model, inputs)):
            try:
                assert_outputs_close(outputs, evaluate(inputs), f"the output {label}")
                break
            except AssertionError as failure:
                failures.append(failure)
            except Exception:  # The evaluator does not support these sizes or types.
                continue
        else:
            assert failures or n == 0, f"neither evaluator runs the model {label}"
            if failures and not (n == 0 and has_undefined_result(model)):
                raise failures[0]
            skipped_count += 1
    return skipped_count


REJECTS_EMPTY_AXIS = ("Gather", "Conv", "MaxPool", "AveragePool", "Pad", "Reshape")


def check_random_model(seed, *compilers):
    return check_against_evaluators(build_random_model(seed), compilers or [tensmith.compile], seed)


def generate_submodels(model):
    """Yields submodels with an intermediate as the output, then with one as an input."""
    typed = onnx.shape_inference.infer_shapes(model)
    inputs = [value_info.name for value_info in model.graph.input]
    outputs = [value_info.name for value_info in model.graph.output]
    values = [value.name for value in typed.graph.value_info]
    boundaries = [
        (inputs, [name]) for name in [*values, *outputs[: len(outputs) * (len(outputs) > 1)]]
    ]
    boundaries += [([*inputs, name], outputs) for name in reversed(values)]
    for cut in boundaries:
        with contextlib.suppress(Exception):
            yield onnx.utils.Extractor(typed).extract_model(*cut)


def shrink_model(model, check):
    def get_failure_type(candidate):
        try:
            check(candidate)
        except Exception as error:
            return type(error)

    failure_type = get_failure_type(model)
    while True:
        is_smaller = lambda other: len(other.graph.node) < len(model.graph.node)  # noqa: B023, E731
        failing = (
            m
            for m in generate_submodels(model)
            if is_smaller(m) and get_failure_type(m) is failure_type
        )
        if (smaller := next(failing, None)) is None:
            return model
        model = smaller


if __name__ == "__main__":
    both = [tensmith.compile, compile_unoptimized]
    seeds, skipped_count = range(int(sys.argv[1]), int(sys.argv[2]) + 1), 0
    for seed in seeds:
        try:
            skipped_count += check_random_model(seed, *both)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
            small = shrink_model(
                build_random_model(seed),
                lambda m, seed=seed: check_against_evaluators(m, both, seed),
            )
            Path(f"seed{seed}.onnxtxt").write_text(onnx.printer.to_text(small))
    print(f"{skipped_count} of {len(seeds) * len(SIZES)} comparisons skipped")
