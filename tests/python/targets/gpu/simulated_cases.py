"""The runtime's CUDA calls, as the simulated driver records them. test_gpu_cuda.py runs these."""

import ctypes
import gc
import itertools

import numpy as np
import pytest
from support.models import Graph, build_small_cnn, build_small_transformer
from support.reference import assert_close, check_sizes, create_float64_reference
from tensmith import ffi
from tensmith.compiler import compile_with_report

UNSEEN_SIZES = itertools.count(20)


def build_chain_model():
    g = Graph()
    x = g.input(["n", 8], name="x")
    for _ in range(4):
        x = g.Tanh(g.MatMul(x, g.random([8, 8])))
    return g.model(x)


@pytest.fixture(scope="module")
def chain(gpu):
    return gpu.compile(build_chain_model())


def make_rows(n, seed=0):
    return np.random.default_rng(seed).standard_normal((n, 8), np.float32)


def compute_expected(x):
    return create_float64_reference(build_chain_model())({"x": x})[0]


def track_counters(gpu, *names):
    start = [gpu[name] for name in names]
    return lambda: [gpu[name] - before for name, before in zip(names, start, strict=True)]


def test_cuda_graph_is_built_on_second_call_per_shape(gpu, chain):
    chain(make_rows(1))
    get_call_counts = track_counters(
        gpu, "cuLaunchKernel", "cuGraphInstantiateWithFlags", "cuGraphLaunch"
    )
    for seed, n in enumerate([300, 500] * 2):
        assert_close(chain(make_rows(n, seed)), compute_expected(make_rows(n, seed)))
    assert get_call_counts() == [8, 2, 2]
    allocated = track_counters(gpu, "cuMemAlloc_v2")
    for seed, n in enumerate([300, 500] * 3):
        assert_close(chain(make_rows(n, seed)), compute_expected(make_rows(n, seed)))
    assert get_call_counts() == [8, 2, 8]
    assert allocated() == [0]


def test_gpu_tensors_pass_without_copy_or_synchronization(gpu, chain):
    chain(make_rows(1))
    inputs = [gpu.upload(make_rows(7, seed)) for seed in range(5)]
    copies = ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"]
    get_call_counts = track_counters(gpu, *copies, "cuStreamSynchronize", "cuCtxSynchronize")
    patched = track_counters(gpu, "cuGraphExecKernelNodeSetParams_v2")
    with gpu.create_stream() as stream:
        outputs = [chain(x) for x in inputs]
        assert stream.count_pending() == 5 * 4
    assert get_call_counts() == [0] * 5
    assert patched() == [3 * 2]  # The first and the last kernel of the last three calls.
    for x, y in zip(inputs, outputs, strict=True):
        assert str(y.device) == "cuda:0"
        assert_close(gpu.download(y), compute_expected(x.array))


def test_consumer_stream_waits_for_producer(gpu, chain):
    x = gpu.upload(make_rows(6))
    with gpu.create_stream() as producer:
        y = chain(x)
    get_wait_counts = track_counters(gpu, "cuStreamWaitEvent", "cuStreamSynchronize")
    y.__dlpack__(stream=-1), y.__dlpack__(stream=producer.handle)
    assert get_wait_counts() == [0, 0]
    with gpu.create_stream() as consumer:
        y.__dlpack__(stream=consumer.handle)
        assert get_wait_counts() == [1, 0]
        assert producer.count_pending() > 0
        consumer.wait()
    assert producer.count_pending() == 0
    y.__dlpack__()  # For the default stream.
    assert get_wait_counts() == [2, 1]


def test_output_stream_propagates_to_next_call(gpu, chain):
    with gpu.create_stream() as stream:
        y = chain(gpu.upload(make_rows(6)))
    z = chain(y)
    assert stream.count_pending() == 2 * 4
    assert_close(gpu.download(z), compute_expected(compute_expected(make_rows(6))))


def test_streams_do_not_share_memory(gpu, chain):
    x = gpu.upload(make_rows(9))
    with gpu.create_stream():
        first = chain(x).data_ptr()
        assert chain(x).data_ptr() == first
    with gpu.create_stream():
        assert chain(x).data_ptr() != first


def test_unaligned_strided_and_other_device_tensors(gpu, chain):
    assert_close(
        gpu.download(chain(gpu.upload(make_rows(3), skip=1))), compute_expected(make_rows(3))
    )
    strided = gpu.upload(make_rows(4))
    strided.array = strided.array[::2]
    with pytest.raises(ValueError, match="is on cuda:0, and so must be contiguous"):
        chain(strided)
    y = chain(gpu.upload(make_rows(3), ordinal=1))
    assert str(y.device) == "cuda:1"
    assert_close(gpu.download(y), compute_expected(make_rows(3)))


def test_inputs_may_mix_host_and_one_gpu(gpu):
    g = Graph()
    add = gpu.compile(g.model(g.Add(g.input([2, 8]), g.input([2, 8]))))
    np.testing.assert_array_equal(
        gpu.download(add(make_rows(2), gpu.upload(make_rows(2)))), 2 * make_rows(2)
    )
    with pytest.raises(ValueError, match="is on cuda:1, but the model runs on cuda:0"):
        add(gpu.upload(make_rows(2)), gpu.upload(make_rows(2), ordinal=1))


def test_output_outlives_model_without_leaks(gpu):
    x = gpu.upload(make_rows(4))
    gc.collect()
    get_leaked_bytes = track_counters(gpu, "allocated")
    model = gpu.compile(build_chain_model())
    y = [model(x) for _ in range(3)].pop()
    del model
    assert_close(gpu.download(y), compute_expected(x.array))
    del y
    assert get_leaked_bytes() == [0]
    assert gpu["cuCtxPushCurrent_v2"] == gpu["cuCtxPopCurrent_v2"]


@pytest.mark.parametrize(
    "function",
    [
        *["cuCtxPushCurrent_v2", "cuStreamGetId", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"],
        *["cuLaunchKernel", "cuGraphCreate", "cuGraphAddKernelNode_v2", "cuGraphLaunch"],
        *["cuGraphInstantiateWithFlags", "cuStreamSynchronize"],
    ],
)
def test_driver_error_is_raised_and_recoverable(gpu, chain, function):
    x = make_rows(next(UNSEEN_SIZES))
    gpu[f"fail {function}"] = 700
    with pytest.raises(RuntimeError, match=f"{function} failed with CUDA_ERROR_SIMULATED"):
        chain(x), chain(x)
    for _ in range(3):
        assert_close(chain(x), compute_expected(x))


def test_idle_memory_is_freed_before_out_of_memory(gpu, chain):
    chain(make_rows(4000))
    memory, gpu["memory"] = gpu["memory"], gpu["allocated"]
    try:
        assert_close(chain(make_rows(2000)), compute_expected(make_rows(2000)))
        with pytest.raises(MemoryError, match="on the Simulated GPU failed with CUDA_ERROR_OUT_OF"):
            chain(make_rows(400_000))
    finally:
        gpu["memory"] = memory


def test_cubin_is_preferred_over_ptx(gpu):
    loaded = track_counters(gpu, "cubins", "ptx")
    gpu.compile(build_chain_model(), target="cuda -arch=sm_80,sm_90")(make_rows(1))
    assert loaded() == [1, 0]
    gpu.compile(build_chain_model(), target="cuda -arch=sm_80")(make_rows(1))
    assert loaded() == [1, 1]
    with pytest.raises(OSError, match=r'for sm_100, but the Simulated GPU is sm_90.*-arch=sm_90"'):
        gpu.compile(build_chain_model(), target="cuda -arch=sm_100")(make_rows(1))


def test_missing_gpu_raises_error(gpu):
    gpu["devices"] = 0
    try:
        with pytest.raises(OSError, match="NVIDIA's driver finds no GPU"):
            compile_with_report(build_chain_model(), gpu.target).model(make_rows(1))
    finally:
        gpu["devices"] = 2


def test_cudnn_and_cublas_offload_in_float32(gpu):
    def compile_with_libraries(model):
        return gpu.compile(model, backends="cudnn, cublas, ")

    get_call_counts = track_counters(
        gpu, "cudnnConvolutionForward", "cublasLtMatmul", "reduced precision"
    )
    check_sizes(build_small_cnn(), [{"n": 1}, {"n": 2}], compiler=compile_with_libraries)
    assert get_call_counts() == [2 * 4, 2 * 1, 0]
    check_sizes(build_small_transformer(), [{"n": 5}], compiler=compile_with_libraries)
    assert get_call_counts() == [2 * 4, 2 * 1 + 8, 0]


@pytest.mark.parametrize("sharing", ["named_stream", "legacy_capsule", "later_stream", "argument"])
def test_output_read_by_other_stream_is_not_overwritten(gpu, chain, sharing):
    first, second = gpu.upload(make_rows(11, seed=1)), gpu.upload(make_rows(11, seed=2))
    with gpu.create_stream() as consumer:
        pass
    with gpu.create_stream() as producer:
        y = chain(first)
        producer.wait()
        expected = compute_expected(first.array)
        if sharing == "argument":
            with gpu.use_stream(consumer):
                z = chain(y)
            expected = compute_expected(expected)
        else:
            stream = producer if sharing == "later_stream" else consumer
            version = None if sharing == "legacy_capsule" else (1, 0)
            y.__dlpack__(stream=stream.handle, max_version=version)
            z = gpu.copy_async(y, consumer)
        del y
        chain(second)
        producer.wait()
    assert consumer.count_pending() > 0
    assert_close(gpu.download(z), expected)


def test_exported_outputs_are_reused_with_amortized_synchronization(gpu, chain):
    x = gpu.upload(make_rows(900))
    for _ in range(40):
        chain(x).__dlpack__()
    counts = track_counters(gpu, "cuMemAlloc_v2", "cuCtxSynchronize")
    for _ in range(64):
        chain(x).__dlpack__()
    assert counts() == [0, 2]


def test_callback_exports_copy_of_borrowed_gpu_tensor(gpu, tmp_path):
    source = "TENSMITH_EXPORT(lend, [](const tensmith::ffi::Function& f, DLTensor* x) { f(x); });"
    lend = ffi.load_inline(source, cflags=["-O0"], cache_dir=tmp_path).lend
    original, retained = gpu.upload(np.arange(6, dtype=np.float32)), []
    memory, original.array = original.array, original.array[::-2]

    def retain_and_write(tensor):
        retained.append(ffi.from_dlpack(tensor.__dlpack__()))
        gpu.synchronize()
        ctypes.c_float.from_address(tensor.data_ptr()).value += 10

    with pytest.raises(BufferError, match="borrowed from C"):
        lend(retain_and_write, original)
    gpu.synchronize()
    assert memory.tolist() == [0, 1, 2, 3, 4, 15]
    memory[:] = -1
    assert [
        ctypes.c_float.from_address(retained[0].data_ptr() - 8 * i).value for i in range(3)
    ] == [
        15,
        3,
        1,
    ]
