import ctypes
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from tensmith import ffi

DTYPES = [
    *["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
    *["float16", "float32", "float64", "complex64", "complex128"],
]


class Versioned:
    """Implements only the DLPack protocol, so that no fast path applies."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def get_managed_address(capsule):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), npst.array_shapes(min_dims=0, max_dims=10, min_side=0, max_side=3))
def test_strided_view_is_passed_without_copy(values, data, shape):
    original = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    view = original[(*[data.draw(st.slices(size)) for size in shape], ...)]
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    for source in view, Versioned(view), Legacy(view):
        assert values.sum(source) == view.sum(dtype=np.float64)
        tensor = values.echo(source)
        for round_trip in tensor.numpy(), np.from_dlpack(tensor), np.from_dlpack(Legacy(tensor)):
            np.testing.assert_array_equal(round_trip, view, strict=True)
            assert view.size == 0 or round_trip.ctypes.data == view.ctypes.data


@pytest.mark.parametrize("name", DTYPES)
def test_dtypes_match_numpy(values, name):
    array = np.zeros(2, name)
    assert ffi.from_dlpack(array).dtype == ffi.from_dlpack(Versioned(array)).dtype == name
    assert values.empty([2], name).numpy().dtype.num == array.dtype.num


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_low_precision_floats_convert_between_numpy_and_torch(name):
    ml_dtypes, torch = pytest.importorskip("ml_dtypes"), pytest.importorskip("torch")
    array = np.array([1.5, -2], getattr(ml_dtypes, name))
    tensor = torch.from_dlpack(ffi.from_dlpack(array))
    assert (tensor.dtype, tensor.float().tolist()) == (getattr(torch, name), [1.5, -2])
    round_trip = ffi.from_dlpack(tensor).numpy()
    assert (round_trip.dtype, round_trip.ctypes.data) == (array.dtype, array.ctypes.data)


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros(2, ">f4"), "swapped"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), "misaligned"),
        (np.zeros(2, "c8,f4")["f0"], "split an element"),
        (np.zeros(2, object), "no type"),
        (np.zeros(2, "U3"), "no type"),
        (np.zeros(2, "M8[s]"), "no type"),
        (np.zeros(2, np.longdouble), "no type"),
    ],
)
def test_arrays_unsupported_by_dlpack_are_rejected(values, array, reason):
    with pytest.raises(BufferError, match=f"argument 1: .*{reason}"):
        values.sum(array)


@pytest.mark.parametrize("wrap", [lambda array: array, Versioned, ffi.from_dlpack])
def test_read_only_flag_is_enforced(values, wrap):
    array = np.ones(3, np.float32)
    values.fill(wrap(array), 2)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="argument 1: the tensor is read-only"):
        values.fill(wrap(array), 5)
    assert values.sum(wrap(array)) == 6

    tensor = values.echo(wrap(array))
    assert tensor.read_only
    assert not tensor.numpy().flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_legacy_tensor_is_writable_only_if_mutable(values):
    class MutableLegacy(Legacy):
        def __setitem__(self, index, value):
            self.array[index] = value

    array = np.zeros(3, np.float32)
    values.fill(MutableLegacy(array), 2)
    for source in Legacy(array), ffi.from_dlpack(array.__dlpack__()):
        with pytest.raises(ValueError, match="the tensor is read-only"):
            values.fill(source, 5)
    assert array.tolist() == [2, 2, 2]


def test_byte_offset_is_applied():
    array = np.arange(4, dtype=np.float32)
    capsule = array[:2].__dlpack__(max_version=(1, 0))
    ctypes.c_uint64.from_address(get_managed_address(capsule) + 32 + 40).value = 8
    assert ffi.from_dlpack(capsule).numpy().tolist() == [2, 3]
    with pytest.raises(ValueError, match="has not been used"):
        ffi.from_dlpack(capsule)


def test_unknown_major_version_is_rejected_and_released():
    array = np.ones(2)
    weak_reference = weakref.ref(array)
    capsule = array.__dlpack__(max_version=(1, 0))
    ctypes.c_uint32.from_address(get_managed_address(capsule)).value = 2
    del array
    with pytest.raises(BufferError, match="major version"):
        ffi.from_dlpack(capsule)
    assert weak_reference() is None


@pytest.mark.parametrize("wrap", [lambda array: array, Versioned, Legacy])
def test_cpp_retains_array(values, wrap):
    array = np.arange(3.0)
    weak_reference = weakref.ref(array)
    values.retain(wrap(array))
    del array
    assert values.get_retained().numpy().tolist() == [0, 1, 2]
    assert weak_reference() is not None
    values.retain(None)
    assert weak_reference() is None


@pytest.mark.parametrize(
    "export",
    [
        ffi.Tensor.numpy,
        np.asarray,
        np.from_dlpack,
        ffi.Tensor.__dlpack__,
        lambda tensor: tensor.__dlpack__(max_version=(1, 0)),
    ],
)
def test_exported_tensor_retains_memory(export):
    array = np.arange(3.0)
    weak_reference = weakref.ref(array)
    exported = export(ffi.from_dlpack(array))
    del array
    assert weak_reference() is not None
    del exported
    assert weak_reference() is None


def test_tensor_allocated_in_cpp(values):
    tensor = values.iota(5)
    assert (tensor.shape, tensor.strides, tensor.ndim) == ((5,), (1,), 1)
    assert (tensor.dtype, tensor.device, tensor.data_ptr() % 64) == ("float32", "cpu", 0)
    assert repr(tensor) == "Tensor(float32[5] on cpu)"
    assert not np.shares_memory(np.array(tensor), tensor.numpy())
    assert not np.shares_memory(ffi.from_dlpack(tensor.__dlpack__(copy=True)), tensor.numpy())
    with pytest.raises(BufferError, match="cannot move"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="non-negative, got -1"):
        values.empty([2, -1], "int8")
    with pytest.raises(MemoryError):
        values.empty([2**40, 2**40], "int8")
    with pytest.raises(BufferError, match="NumPy"):
        values.empty([2], "float32x4").numpy()
    with pytest.raises(TypeError, match="__dlpack__"):
        ffi.from_dlpack([1, 2])


def test_gpu_tensor_uses_thread_stream_and_rejects_numpy(values):
    on_gpu = values.relabel_device(np.ones(2), "cuda:1")
    with pytest.raises(BufferError, match="cuda:1"):
        on_gpu.numpy()

    def get_streams():
        return [values.get_stream(on_gpu).value, values.get_stream(np.ones(1)).value]

    assert values.call_on_stream("cuda:1", ctypes.c_void_p(64), get_streams) == [64, None]
    assert get_streams() == [None, None]


def test_exchange_api_provides_current_stream(values):
    """Mocks a GPU framework that implements the DLPack exchange API, as PyTorch does."""
    from ctypes import PYFUNCTYPE, c_char_p, c_int, c_size_t, c_uint64, c_void_p, py_object

    capsule = values.relabel_device(np.ones(2), "cuda:1").__dlpack__(max_version=(1, 0))

    @PYFUNCTYPE(c_int, py_object, c_size_t)
    def describe_tensor(tensor, out):
        ctypes.memmove(out, get_managed_address(capsule) + 32, 48)
        return 0

    @PYFUNCTYPE(c_int, c_int, c_int, c_size_t)
    def get_current_stream(device_type, device_id, out):
        c_void_p.from_address(out).value = 100 * device_type + device_id
        return 0

    entries = [
        ctypes.cast(entry, c_void_p).value for entry in (describe_tensor, get_current_stream)
    ]
    table = (c_uint64 * 7)(1, 0, 0, 0, 0, *entries)
    new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)
    name = b"dlpack_exchange_api"

    class GpuTensor:
        __dlpack__ = None
        __dlpack_c_exchange_api__ = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
            table, name, None
        )

    assert values.get_stream(GpuTensor()).value == 201
    assert values.get_stream(ffi.from_dlpack(capsule)).value is None


def test_torch(values):
    torch = pytest.importorskip("torch")
    original = torch.arange(24.0).reshape(2, 3, 4)
    for view in (
        original,
        original[1, :, 1::2],
        original.permute(2, 0, 1),
        original[0, 0, 1],
        original[:0],
    ):
        assert values.sum(view) == view.sum()
        round_trip = torch.from_dlpack(values.echo(view))
        assert torch.equal(round_trip, view)
        assert view.numel() == 0 or round_trip.data_ptr() == view.data_ptr()
    assert values.sum(torch.nn.Parameter(torch.ones(3))) == 3
    assert ffi.from_dlpack(torch.tensor([True])).numpy().dtype == bool

    values.fill(original, 1)
    assert original.sum() == 24
    values.retain(torch.full((1000,), 2.0))
    gc.collect()
    assert values.sum(values.get_retained()) == 2000
    values.retain(None)


def test_torch_lazy_sparse_and_meta_tensors_are_rejected(values):
    torch = pytest.importorskip("torch")
    conjugated = torch.tensor([1 + 2j, 3 + 4j]).conj()
    for tensor in (
        conjugated,
        conjugated.imag,
        torch.ones(2).to_sparse(),
        torch.ones(2, device="meta"),
    ):
        with pytest.raises(BufferError):
            values.sum(tensor)
    assert values.sum(conjugated.resolve_conj().imag) == -6


def test_jax(values, run_python):
    pytest.importorskip("jax")
    # Runs in a subprocess, because JAX's threads make every later fork unsafe.
    script = """
        import os, sys
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax.numpy as jnp
        from tensmith import ffi
        values = ffi.load_module(sys.argv[1])
        array = jnp.arange(6.0).reshape(2, 3)
        assert values.sum(array) == 15
        assert values.echo(array).data_ptr() == array.unsafe_buffer_pointer()
        assert values.echo(array.astype(jnp.bfloat16)).dtype == "bfloat16"
        assert values.echo(array > 2).numpy().sum() == 3
        try:
            values.fill(array, 9)
        except ValueError as error:
            assert "read-only" in str(error)
        assert array.sum() == 15
        assert not ffi.from_dlpack(array).numpy().flags.writeable
        assert jnp.from_dlpack(values.echo(array)).sum() == 15
        made = values.iota(4)
        shared = jnp.from_dlpack(made)
        assert shared.unsafe_buffer_pointer() == made.data_ptr()
        del made
        print(shared.tolist())
    """
    assert run_python(script, values.__file__) == "[0.0, 1.0, 2.0, 3.0]\n"
