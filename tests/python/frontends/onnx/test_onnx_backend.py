"""ONNX's backend suite. Each case passes, or is listed here or in backend_unsupported.json."""

import collections
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from onnx.backend.test import loader
from support.reference import create_float64_reference, create_ort_reference
from tensmith import onnx_backend

from support import ROOT, backend_suite

CASES = backend_suite.load_cases()
UNSUPPORTED = backend_suite.load_unsupported_cases()
PAGE = ROOT / "docs/reference/operators.md"

# These expect samples from NumPy's generator. test_random.py checks the distributions.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio)).*")


# Cases with disputed expected outputs, and the reference that is used instead.
DISPUTED = {
    # They expect LogSoftmax's precision from a graph that computes log(1 + 1e-17).
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": (
        create_ort_reference
    ),
    # They expect NumPy's rounding error, 2e-7, where the exact value is 0.
    "test_dft_inverse(_opset19)?": create_float64_reference,
    # It counts the overhang from ceil_mode as padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        create_ort_reference
    ),
}


def find_alternative_reference(name):
    return next(
        (reference for names, reference in DISPUTED.items() if re.fullmatch(names, name)), None
    )


def classify_case(name):
    if name in UNSUPPORTED:
        return "refused"
    if RANDOM.fullmatch(name):
        return "random"
    return "disputed" if find_alternative_reference(name) else "passes"


def list_cases(category):
    return [name for name in CASES if classify_case(name) == category]


@pytest.mark.parametrize("name", list_cases("passes"))
def test_case(name):
    backend_suite.run_case(CASES[name])


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported_case(name):
    with pytest.raises(NotImplementedError, match=UNSUPPORTED[name]["error"]):
        onnx_backend.prepare(backend_suite.load_model(CASES[name]))


@pytest.mark.parametrize("name", list_cases("disputed"))
def test_disputed_case(name):
    backend_suite.run_case(CASES[name], find_alternative_reference(name))
    with pytest.raises(AssertionError):
        backend_suite.run_case(CASES[name])


@pytest.mark.parametrize("name", list_cases("random"))
def test_random_case_matches_types_and_value_set(name):
    [(inputs, expected)] = backend_suite.load_data_sets(CASES[name])
    outputs = onnx_backend.run_model(CASES[name].model, inputs)
    assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in expected]
    if "bernoulli" in name:
        assert set(outputs[0].tolist()) <= {0, 1}
        certain = (np.arange(inputs[0].size) % 2).astype(inputs[0].dtype)
        [y] = onnx_backend.run_model(CASES[name].model, [certain])
        # ONNX's function body computes `uniform > p`, which inverts the probabilities.
        np.testing.assert_array_equal(y, 1 - certain if "expanded" in name else certain)
    else:
        (x, ratio, _), (y, *masks) = inputs, outputs
        mask = masks[0] if masks else y != 0
        assert 0 < mask.sum() < mask.size
        np.testing.assert_allclose(y, x * mask / (1 - ratio), rtol=1e-6)


def test_documented_case_counts_are_current():
    counted = [name for name, case in CASES.items() if backend_suite.is_counted(case)]
    rows = re.findall(
        r"^\| (Passes|Random|Disputed|Refused) \| ([\d,]+) \|", PAGE.read_text(), re.M
    )
    documented = {title.lower(): int(count.replace(",", "")) for title, count in rows}
    assert documented == collections.Counter(map(classify_case, counted))


@pytest.mark.models
def test_legacy_pytorch_cases(tmp_path):
    """The installed onnx no longer ships them."""
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "onnx==1.22.0"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path, [name for name in wheel.namelist() if "/data/pytorch-" in name])
    for kind, count in [("pytorch-converted", 82), ("pytorch-operator", 35)]:
        cases = loader.load_model_tests(str(tmp_path / "onnx/backend/test/data"), kind)
        assert len(cases) == count
        for case in cases:
            print(case.name)
            backend_suite.run_case(case)
