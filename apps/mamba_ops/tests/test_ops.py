"""Tests the installed package. With a GPU, TARGETS=native,cuda also tests the CUDA kernels."""

import os

import mamba_ops
import numpy as np
import pytest
import references
import tensmith.ops

TARGETS = os.environ.get("TARGETS", "native").split(",")


@pytest.mark.parametrize("name, inputs, attributes", list(references.generate_cases()))
def test_op_conforms_and_matches_reference(name, inputs, attributes):
    reference = getattr(references, name)
    tensmith.ops.check(
        f"mamba_ops::{name}", inputs, attributes, reference=reference, targets=TARGETS
    )


def test_scan_resumes_from_initial_state():
    *_, (_, (u, delta, A, B, C, *_), _) = references.generate_cases()
    expected, _ = mamba_ops.selective_scan(u, delta, A, B, C)
    state = None
    for chunk in (slice(0, 0), slice(0, 1), slice(1, None)):
        inputs = [x[..., chunk] for x in (u, delta, B, C)]
        y, state = mamba_ops.selective_scan(*inputs[:2], A, *inputs[2:], initial_state=state)
        np.testing.assert_allclose(y, expected[..., chunk], atol=1e-6)


def test_silu_matches_reference_over_float_range():
    x = np.float32([*np.linspace(-120, 120, 5001), -1e30, 1e30, 1e-30, np.inf, np.nan])[None, None]
    y = mamba_ops.causal_conv1d(x, np.ones((1, 1), np.float32), activation="silu")
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(y, references.silu(x.astype(np.float64)), 1e-6, 1e-35)


def test_mismatched_shape_is_rejected():
    with pytest.raises(ValueError, match=r"weight must be float32\[width\].*\(3 != 4\)"):
        mamba_ops.rms_norm(np.ones((2, 4), np.float32), np.ones(3, np.float32))
