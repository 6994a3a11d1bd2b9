"""torch.compile detects every change to a weight, usually without reading the weight."""

import ctypes
import io
import mmap
import os
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, randn  # noqa: E402
from tensmith.pytorch import backend  # noqa: E402
from tensmith.pytorch.fingerprints import WeightTracker, find_differences  # noqa: E402
from torch import nn  # noqa: E402

ELEMENT_COUNT = 100_000


@pytest.fixture(autouse=True)
def reset_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compute_key(tracker, *weights):
    return tracker.compute_fingerprints(weights)[0]


def create_pointer_view(tensor):
    """Returns a view whose writes bypass PyTorch's version counter."""
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()))


@pytest.mark.parametrize("width", [6, 256])
def test_write_through_raw_pointer_is_detected(width):
    layer, x = nn.Linear(width, width), randn(2, width)
    view = create_pointer_view(layer.weight)
    compiled = torch.compile(layer, backend=backend.compile_graph)
    for _ in range(5):
        assert_same(compiled(x), layer(x))
        assert_same(compiled(x), layer(x))
        view[view.size // 2] += 100


def test_attribute_shape_change_is_detected():
    class Network(nn.Module):
        def forward(self, x):
            return x * self.mask[0].sum()

    network, x = Network(), randn(4)
    compiled = torch.compile(network, backend=backend.compile_graph)
    for shape in (5, 5), (2, 6), (3, 4), (6, 2):
        network.mask = torch.ones(shape)
        assert_same(compiled(x), network(x))


def test_key_covers_metadata_but_not_address():
    tracker, weight = WeightTracker(), randn(200, 200)
    views = [weight, weight.T, weight.view(100, 400), weight.view(torch.int32), weight[:0]]
    assert len({compute_key(tracker, view) for view in views}) == len(views)
    shifted = torch.cat([torch.zeros(3), weight.flatten()])[3:].view(200, 200)
    assert compute_key(tracker, shifted) == compute_key(tracker, weight)


def test_unchanged_weight_is_not_rehashed():
    tracker, weight = WeightTracker(), randn(ELEMENT_COUNT)
    key, untracked = tracker.compute_fingerprints([weight])
    assert (tracker.hashed_byte_count, untracked) == (weight.nbytes, set())
    if not supports_write_watch():
        pytest.skip("needs Linux 6.7 and permission to call userfaultfd")
    assert (compute_key(tracker, weight), tracker.hashed_byte_count) == (key, 0)


def supports_write_watch():
    system_call = {"x86_64": 323, "aarch64": 282}[os.uname().machine]
    descriptor = ctypes.CDLL(None).syscall(system_call, 1)
    if descriptor >= 0:
        os.close(descriptor)
    return descriptor >= 0 and tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 7)


def test_random_writes_under_overlapping_trackers():
    generator, base = random.Random(0), randn(ELEMENT_COUNT)
    view = create_pointer_view(base)
    weights = [base, base[:60_000], base[40_001:], base[50_000:50_100], base]
    trackers = [WeightTracker() for _ in weights]
    for _ in range(300):
        if generator.random() < 0.5:
            view[generator.choice([0, -1, generator.randrange(ELEMENT_COUNT)])] += 1
        index = generator.randrange(len(weights))
        if generator.random() < 0.1:
            trackers[index] = WeightTracker()
        expected = compute_key(WeightTracker(), weights[index].clone())
        assert compute_key(trackers[index], weights[index]) == expected


def test_system_call_write_is_detected(tmp_path):
    tracker, weights = WeightTracker(), [randn(ELEMENT_COUNT), randn(ELEMENT_COUNT + 1)]
    key = compute_key(tracker, *weights)
    (tmp_path / "values").write_bytes(bytes(40))
    with io.FileIO(tmp_path / "values") as file:
        assert file.readinto(create_pointer_view(weights[1])[50_000:50_010]) == 40
    assert find_differences([key, compute_key(tracker, *weights)]) == {1}


@pytest.mark.parametrize("shared", [False, True])
def test_write_to_mapped_file_is_detected(tmp_path, shared):
    path = tmp_path / "weight"
    randn(ELEMENT_COUNT).numpy().tofile(path)
    tracker, weight = WeightTracker(), torch.from_file(str(path), shared, ELEMENT_COUNT)
    key = compute_key(tracker, weight)
    with path.open("r+b") as file:
        file.seek(200_000)
        file.write(bytes(4))
    assert weight[50_000] == 0
    assert compute_key(tracker, weight) != key


def test_discarded_pages_count_as_written():
    memory = mmap.mmap(-1, 8 << 20, flags=mmap.MAP_PRIVATE)
    tracker, weight = WeightTracker(), torch.frombuffer(memory, dtype=torch.uint8).fill_(1)
    key = compute_key(tracker, weight)
    memory.madvise(mmap.MADV_DONTNEED, 1 << 20, 6 << 20)
    assert compute_key(tracker, weight) != key


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_child_tracks_writes_independently():
    tracker, weight = WeightTracker(), randn(ELEMENT_COUNT)
    view, key = create_pointer_view(weight), compute_key(tracker, weight)
    if (child := os.fork()) == 0:
        try:
            keys = [compute_key(tracker, weight)]
            view[50_000] += 1
            keys.append(compute_key(tracker, weight))
            os._exit(0 if keys[0] == key != keys[1] else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert compute_key(tracker, weight) == key
    view[50_000] += 1
    assert compute_key(tracker, weight) != key
