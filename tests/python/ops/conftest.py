import pytest
import tensmith.ops
from support.op_libraries import build_samples


@pytest.fixture(scope="session")
def samples_path(tmp_path_factory):
    return build_samples(tmp_path_factory.mktemp("ops") / "libsamples.so")


@pytest.fixture(scope="session")
def samples(samples_path):
    return tensmith.ops.load(samples_path)
