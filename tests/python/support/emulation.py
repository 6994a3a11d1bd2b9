"""Runs models between guard pages: on this CPU, or for AArch64 under QEMU."""

import io
import math
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensmith
from tensmith.ffi import config

TARGET = "llvm -mtriple=aarch64-linux-gnu"
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
_EXIT_FAILED_CALL = 4


class GuardedHost:
    def __init__(self, directory, target="native", c_compiler="cc", launcher=()):
        self.directory, self.target = directory, target
        self.command = [*launcher, directory / "host"]
        source = Path(__file__).with_name("guarded_host.c")
        flags = ["-Wall", "-Wextra", "-Werror", f"-I{config.get_include_dir()}"]
        subprocess.run([c_compiler, *flags, source, "-o", directory / "host"], check=True)

    def compile(self, source):
        model = tensmith.compile(source, self.target)
        descriptor, library = tempfile.mkstemp(".so", dir=self.directory)
        os.close(descriptor)
        model.save(library)
        return self.load(library, model)

    def load(self, library, signature, variant=0):
        return HostedModel([*self.command, library, str(variant)], signature)


def require_emulator():
    if not (shutil.which(EMULATOR[0]) and shutil.which(CROSS_COMPILER)):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")


def create_emulated_host(directory):
    require_emulator()
    return GuardedHost(directory, TARGET, CROSS_COMPILER, EMULATOR)


class HostedModel:
    """Implements the call interface of `tensmith.Model`."""

    def __init__(self, command, signature):
        self.command = command
        self.inputs, self.outputs = signature.inputs, signature.outputs

    def run(self, inputs):
        arrays = [inputs[spec.name] for spec in self.inputs]
        request = b"".join(np.array(a.shape, np.int64).tobytes() + a.tobytes() for a in arrays)
        result = subprocess.run(self.command, input=request, capture_output=True, timeout=120)
        if result.returncode == _EXIT_FAILED_CALL:
            raise ValueError(result.stderr.decode())
        assert result.returncode == 0, result.stderr.decode()
        reply = io.BytesIO(result.stdout)

        def read_array(dtype, shape):
            data = reply.read(math.prod(shape) * dtype.itemsize)
            return np.frombuffer(data, dtype).reshape(shape)

        return [
            read_array(s.dtype, read_array(np.dtype(np.int64), [len(s.shape)]))
            for s in self.outputs
        ]

    def __call__(self, *arrays):
        outputs = self.run({spec.name: a for spec, a in zip(self.inputs, arrays, strict=True)})
        return outputs[0] if len(outputs) == 1 else outputs
