"""The GPUs that tests run on: a real one, or a simulated NVIDIA GPU."""

import contextlib
import ctypes
import re
import subprocess
import types
from pathlib import Path

import numpy as np
from tensmith import ffi
from tensmith.compiler import compile_with_report
from tensmith.ffi.config import get_lib_dir

from support import TESTS

SIMULATOR = TESTS / "targets/gpu/simulator"
CUDA = 2  # DLPack's device type.


def find_spilling_kernels(model, **options):
    """Compiles for sm_80 and sm_90, and returns the kernels that spill registers."""
    report = compile_with_report(
        model, "cuda -arch=sm_80,sm_90", listings=["registers", "source"], **options
    )
    listings = dict(report.listings)
    spills = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", listings["registers"])
    spills = [(name, int(spilled)) for name, spilled in spills if f" {name}(" in listings["source"]]
    assert len(spills) == 2 * listings["source"].count("\nKERNEL(")
    return [name for name, spilled in spills if spilled]


class Gpu:
    def __init__(self, target):
        self.target = target

    def compile(self, model, backends="", **options):
        return compile_with_report(model, backends + self.target, **options).model


def build_simulator(directory):
    """Builds the simulated driver, cuBLASLt and cuDNN in a directory for LD_LIBRARY_PATH."""
    includes = [Path("/usr/local/cuda/include"), Path("/usr/local/cuda/include/cccl")]
    sources = [SIMULATOR / "driver.cpp", SIMULATOR / "libraries.cpp"]
    flags = ["-std=c++20", "-shared", "-fPIC", *(f"-isystem{i}" for i in includes)]
    subprocess.run(["c++", *flags, *sources, "-o", directory / "libcuda.so.1"], check=True)
    for name in ("libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.9"):
        (directory / name).symlink_to("libcuda.so.1")
    return directory


class Device(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("id", ctypes.c_int))


class DeviceArray:
    """Host memory that reports a CUDA device through DLPack."""

    def __init__(self, array, ordinal):
        self.array, self.ordinal = array, ordinal

    def __setitem__(self, index, value):
        self.array[index] = value

    def __dlpack__(self, **_options):
        capsule = self.array.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor")
        device = Device.from_address(pointer + ctypes.sizeof(ctypes.c_void_p))
        device.type, device.id = CUDA, self.ordinal
        return capsule


class SimulatedModel:
    """Selects the model's kernel library before each call, since the first call loads it."""

    def __init__(self, model, driver, kernels):
        self._model, self._driver, self._kernels = model, driver, kernels

    def __getattr__(self, name):
        self._driver.simulator_use_kernels(ctypes.c_void_p(self._kernels._handle))
        return getattr(self._model, name)

    def __call__(self, *inputs):
        return self.__getattr__("__call__")(*inputs)


class SimulatedGpu(Gpu):
    """Runs the CUDA source itself, compiled for the host, through the runtime's CUDA code."""

    def __init__(self, directory):
        super().__init__("cuda -arch=sm_80")
        self._directory = directory
        self._ffi = ctypes.CDLL(str(get_lib_dir() / "libtensmith_ffi.so"))
        self.driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.driver.simulator_get_counter.restype = ctypes.POINTER(ctypes.c_int64)

    def __getitem__(self, name):
        return self.driver.simulator_get_counter(name.encode())[0]

    def __setitem__(self, name, value):
        self.driver.simulator_get_counter(name.encode())[0] = value

    def compile(self, model, backends="", target=None, **options):
        target = backends + (target or self.target)
        report = compile_with_report(model, target, listings=["source"], **options)
        source = dict(report.listings)["source"]
        for name, parameters in re.findall(r"\nKERNEL\(\d+\) (\w+)\((.*)\) \{", source):
            count = parameters.count(",") + 1
            source += f'extern "C" const size_t {name}_arguments = {count};\n'
        library = self._directory / f"{len(list(self._directory.iterdir()))}.so"
        command = ["c++", "-w", "-shared", "-fPIC", "-ffp-contract=off", "-o", library]
        command += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        command += ["-include", SIMULATOR / "device_language.h", "-xc++", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return SimulatedModel(report.model, self.driver, ctypes.CDLL(str(library)))

    def _call_driver(self, name, *arguments):
        """Calls the driver in the first GPU's context."""
        context = ctypes.c_void_p()
        self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        self.driver.cuCtxPushCurrent_v2(context)
        assert getattr(self.driver, name)(*arguments) == 0
        self.driver.cuCtxPopCurrent_v2(None)

    def upload(self, array, ordinal=0, skip=0):
        """Returns a device copy at an offset of `skip` elements in its allocation."""
        address = ctypes.c_size_t()
        self._call_driver(
            "cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(array.nbytes + 64)
        )
        memory = (ctypes.c_char * array.nbytes).from_address(address.value + skip * array.itemsize)
        copy = np.frombuffer(memory, array.dtype).reshape(array.shape)
        copy[...] = array
        return DeviceArray(copy, ordinal)

    def synchronize(self):
        self._call_driver("cuCtxSynchronize")

    def copy_async(self, tensor, stream):
        """Enqueues a copy, which runs when `stream` is synchronized."""
        host = np.zeros(tensor.shape, str(tensor.dtype))
        copy = ffi.from_dlpack(self.upload(host))
        arguments = (copy.data_ptr(), tensor.data_ptr(), host.nbytes, stream.handle)
        self._call_driver("cuMemcpyDtoDAsync_v2", *map(ctypes.c_size_t, arguments))
        return copy

    def download(self, tensor):
        assert isinstance(tensor, ffi.Tensor)
        self.synchronize()
        dtype = np.dtype(str(tensor.dtype))
        data = ctypes.string_at(tensor.data_ptr(), int(np.prod(tensor.shape)) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(tensor.shape)

    @contextlib.contextmanager
    def use_stream(self, stream):
        device = Device(CUDA, 0)
        self._ffi.tensmith_ffi_stream.restype = ctypes.c_void_p
        previous = self._ffi.tensmith_ffi_stream(device)
        self._ffi.tensmith_ffi_set_stream(device, ctypes.c_void_p(stream.handle))
        try:
            yield stream
        finally:
            self._ffi.tensmith_ffi_set_stream(device, ctypes.c_void_p(previous))

    def create_stream(self):
        """Makes a new stream current, and yields its `handle`, `wait` and `count_pending`."""
        stream = ctypes.c_void_p()
        self._call_driver("cuStreamCreate", ctypes.byref(stream), 1)
        return self.use_stream(
            types.SimpleNamespace(
                handle=stream.value,
                count_pending=lambda: self.driver.simulator_count_pending(stream),
                wait=lambda: self._call_driver("cuStreamSynchronize", stream),
            )
        )


def has_cuda_driver():
    """`find_library` would also find the toolkit's stub library, which the runtime never loads."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
