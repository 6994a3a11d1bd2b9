"""The conformance checker accepts correct ops, and detects each kind of defect."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensmith import ops

X = np.arange(1, 6, dtype=np.float32)


def test_correct_ops_pass(samples):
    def compute_windows(x, size, stride):
        return sliding_window_view(x, size)[::stride]

    def concatenate_parts(_head, parts):
        return np.concatenate(parts), [len(part) for part in parts]

    ops.check("samples::windows", [X], {"size": 3, "stride": 2}, reference=compute_windows)
    ops.check(
        samples.join, [None, [np.ones((2, 3)), np.zeros((4, 3))]], reference=concatenate_parts
    )
    ops.check(samples.cut, [X], {"at": 2})
    ops.check(samples.Take, [X, np.array([4, 0, 1])], reference=np.take)
    ops.check(samples.echo, [X], {"lambda_": 1, "floats": [1.5], "words": ["a"]})


@pytest.mark.parametrize(
    "defect, message",
    [
        ("skips", "y is not all written"),
        ("tail", r"y is not all written.*inputs of \[6\]"),
        ("overruns", "writes outside the output y"),
        ("scratch", "writes outside what it allocated"),
        ("peeks", "read from outside the inputs"),
        ("mutates", "writes to the input x"),
        ("remembers", "differs from one call to the next"),
        ("threads", "with 3 threads"),
        ("guesses", "different shapes on symbolic sizes"),
        ("counts", "treats a symbolic size as a number"),
    ],
)
def test_defect_is_detected(samples, defect, message):
    with pytest.raises(ops.ConformanceError, match=message):
        ops.check(samples.faulty, [X], {"fault": defect})


def test_incorrect_values_are_detected(samples):
    with pytest.raises(
        ops.ConformanceError, match="compared with the reference, the output y is off"
    ):
        ops.check(samples.faulty, [X], {"fault": ""}, reference=lambda x, fault: x * 1.001)


def test_input_can_be_declared_static(samples):
    ops.check(samples.faulty, [X], {"fault": "guesses"}, fixed=["x"])
