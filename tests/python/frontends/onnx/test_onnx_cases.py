"""The regression models in cases/, on each target."""

import pytest
from support.onnx_cases import CASES, check_case

pytestmark = pytest.mark.neon


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, compiler):
    check_case(case, compiler)
