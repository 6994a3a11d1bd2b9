"""Every reader rejects a corrupt model and accepts an intact one."""

import ctypes
import json
import pickle
import random
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensmith
import tvm_ffi
from support.commands import run_command
from support.models import Graph
from tensmith.compiler import compile_with_report
from tensmith.tools import inspection

SIZE = 1000  # The weights span several tasks of the parallel checksum.
X = np.ones((1, SIZE), np.float32)
EXPECTED = np.full((1, SIZE), SIZE, np.float32)


def make_model():
    g = Graph()
    return g.model(g.MatMul(g.input([1, SIZE]), np.ones((SIZE, SIZE), np.float32)))


@pytest.fixture(scope="module")
def compiled():
    return tensmith.compile(make_model())


@pytest.fixture
def library(compiled, directory):
    compiled.save("model.so")
    return directory / "model.so"


def read_sections(path):
    """Maps each section name to its range of file offsets."""
    pattern = r"\] (\.\S+) +\S+ +\w+ (\w+) (\w+)"
    return {
        name: range(int(offset, 16), int(offset, 16) + int(size, 16))
        for name, offset, size in re.findall(pattern, run_command("readelf", "-SW", path))
    }


def write_corrupt_copy(path, offset, mask=1):
    """Uses a new file name, because the dynamic loader caches libraries by name."""
    content = bytearray(path.read_bytes())
    content[offset] ^= mask
    copy = path.with_stem(f"corrupt_{offset}")
    copy.write_bytes(content)
    return copy


def open_from_c(path):
    """Returns the error, which is empty on success."""
    library, message = ctypes.CDLL(path), ctypes.create_string_buffer(1024)
    library.default_model_open.restype = ctypes.c_void_p
    library.default_model_close(ctypes.c_void_p(library.default_model_open(0, message)))
    return message.value.decode()


@pytest.mark.parametrize(
    "section",
    [
        *[".lrodata", ".text", ".plt", ".rodata", ".data.rel.ro", ".rela.dyn", ".rela.plt"],
        *[".init_array", ".tensmith.checksums"],
    ],
)
def test_single_bit_flip_is_rejected(library, section):
    offsets, rng = read_sections(library)[section], random.Random(0)
    for offset in (offsets[0], offsets[-1], *rng.sample(offsets, 6)):
        path = write_corrupt_copy(library, offset, 1 << rng.randrange(8))
        with pytest.raises(OSError, match=f"cannot load {path}: it is corrupt"):
            tensmith.load(path)
        with pytest.raises(OSError, match=f"cannot read {path}: it is corrupt"):
            inspection.describe_library(np.fromfile(path, np.uint8), path)
        path.unlink()


def test_corruption_of_section_names_is_rejected(library):
    sections, content = read_sections(library), bytearray(library.read_bytes())
    start, stop = sections[".lrodata"][-4096], sections[".shstrtab"].stop
    content[start:stop] = bytes(stop - start)
    library.write_bytes(content)
    with pytest.raises(OSError, match="corrupt"):
        tensmith.load(library)


def test_readers_reject_corrupt_weights_unless_verification_is_disabled(library, tvmc, monkeypatch):
    path = write_corrupt_copy(library, read_sections(library)[".lrodata"][3], 0x80)
    with tarfile.open("corrupt.tar", "w") as tar:
        tar.add(path, "mod.so")
    message = "the checksum of its weights does not match"
    for command in ("inspect", "run", "package"):
        status, _, stderr = tvmc(command, "corrupt.tar")
        assert (status, "corrupt.tar" in stderr, message in stderr) == (4, True, True)
    assert message in open_from_c(path)
    with pytest.raises(RuntimeError, match=message):
        tvm_ffi.load_module(str(path))(X)
    unverified = tensmith.load("corrupt.tar", verify=False)
    assert np.sort(unverified(X)[0])[:2].tolist() == [SIZE - 2, SIZE]
    with pytest.raises(OSError, match=f"the pickled model.*{message}"):
        pickle.loads(pickle.dumps(unverified))

    monkeypatch.setenv("TENSMITH_SKIP_CHECKSUMS", "1")
    assert (open_from_c(path), tvmc("run", path).status) == ("", 0)
    assert json.loads(tvmc("inspect", "--json", path).stdout)["checksums_verified"] is False


def test_c_api_rejects_corrupt_kernel(library):
    symbols = run_command("readelf", "-sW", library)
    address = int(re.search(r": (\w+) .* FUNC .* \S*matmul", symbols)[1], 16)
    code = re.search(r"\.text +PROGBITS +(\w+) (\w+)", run_command("readelf", "-SW", library))
    path = write_corrupt_copy(library, address - int(code[1], 16) + int(code[2], 16))
    assert "the checksum of its code does not match" in open_from_c(path)


def test_device_model_is_verified_before_driver_load(directory):
    tensmith.compile(make_model(), "opencl").save("model.so")
    path = directory / "model.so"
    for offset in (path.read_bytes().index(b"KERNEL("), read_sections(path)[".lrodata"][9]):
        with pytest.raises(OSError, match="it is corrupt"):
            tensmith.load(write_corrupt_copy(path, offset))


@pytest.mark.parametrize(
    "link_command", [[], ["cc"], ["cc", "-s", "-Wl,--gc-sections,--build-id,-z,noseparate-code"]]
)
def test_strip_and_patchelf_preserve_checksums(tvmc, link_command):
    if shutil.which("patchelf") is None:
        pytest.skip("needs patchelf")
    compile_with_report(make_model(), link_command=link_command).model.save("0.so")
    commands = [
        ["true"],
        ["strip"],
        ["patchelf", "--set-rpath", "$ORIGIN/../model.libs"],
        ["patchelf", "--set-soname", "model-0123abcd.so"],
        ["patchelf", "--add-needed", "libdl.so.2"],
    ]
    for index, command in enumerate(commands):
        path = Path(shutil.copy(f"{index}.so", f"{index + 1}.so")).absolute()
        subprocess.run([*command, path], check=True)
        np.testing.assert_array_equal(tensmith.load(path)(X), EXPECTED)
        assert open_from_c(path) == ""
        assert "Checksum verified" in tvmc("inspect", path).stdout
