"""The quick tier, per-test timeouts and the allowed reasons for a skip."""

import collections
import re

import pytest

TIMEOUT_SECONDS = 900
LONG_TIMEOUT_SECONDS = 7200
OPT_IN_MARKERS = {"models", "install", "large"}

# Any other skip is a failure: `./dev test` installs everything else that the tests need.
ALLOWED_SKIP_REASONS = [
    # Hardware and kernel features.
    "needs an x86-64 CPU",
    "needs AVX-512",
    "needs two cores",
    "needs a CUDA device",
    "needs user namespaces",
    "needs Linux 6.7 and permission to call userfaultfd",
    "needs a machine without NVIDIA's driver",
    "does not apply to this TENSMITH_TEST_GPU",
    # Packages outside the `test` extra.
    "could not import '(torch|torchvision|transformers|onnxscript|expecttest)[.'].*",
    "could not import '(jax|tensorflow|mypy)'.*",
    "needs the CUDA Toolkit",
    "needs cudnn.h",
    # Files outside the repository.
    "needs TENSMITH_RECORD_SAMPLES",
]

# The quick tier runs the first native case of each test function that does not match this.
SLOW_TESTS = re.compile(
    "torch|jax|tensorflow|mypy|/(devices|docs|ffi|ops|gpu)/"
    "|test_(standalone|model_wheel|ray|interrupts|limits|portable|noexec|pipe_mode)\\.py"
    "|subprocess|leak|cpp|killed|memory_is_constant|aarch64|cross_compile|pre_avx2|arm_uses"
    "|guard_pages|patchelf|released_tuning_trials"
)
QUICK_BACKEND_CASE_STRIDE = 20


def is_opt_in(item):
    return any(marker.name in OPT_IN_MARKERS for marker in item.iter_markers())


def mark_quick_tests(items):
    case_counts = collections.Counter()
    for item in items:
        function_id = item.nodeid.partition("[")[0]
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_native = parameters.get("compiler", "native") == "native"
        if not is_native or is_opt_in(item) or SLOW_TESTS.search(function_id):
            continue
        index = case_counts[function_id]
        case_counts[function_id] += 1
        is_backend_case = function_id.endswith("test_onnx_backend.py::test_case")
        if index == 0 or (is_backend_case and index % QUICK_BACKEND_CASE_STRIDE == 0):
            item.add_marker(pytest.mark.quick)


def add_timeouts(items):
    for item in items:
        seconds = LONG_TIMEOUT_SECONDS if is_opt_in(item) else TIMEOUT_SECONDS
        if not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(seconds))


def fail_unexpected_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not any(re.fullmatch(pattern, reason) for pattern in ALLOWED_SKIP_REASONS):
            report.outcome = "failed"
            report.longrepr = f"unexpected skip: {reason} (see ALLOWED_SKIP_REASONS in {__file__})"
    return report
