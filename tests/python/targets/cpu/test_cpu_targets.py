"""Instruction selection for each CPU target, and where its libraries load."""

import platform
import re
import shutil
import subprocess
import sys

import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import assert_outputs, create_float64_reference

from support import emulation

requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")

MULTIPLY_ADDS = {
    "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512": r"vfmadd\d+ps\s.*%zmm",
    "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell": r"vfmadd\d+ps\s.*%ymm",
    emulation.TARGET: r"fmla\s+v\d+\.4s",
}
KERNELS = {
    "matmul": lambda g: g.MatMul(g.input([64, 64]), g.random([64, 64])),
    "convolution": lambda g: g.Conv(g.input([1, 32, 14, 14]), g.random([32, 32, 3, 3])),
    "depthwise": lambda g: g.Conv(g.input([1, 32, 14, 14]), g.random([32, 1, 3, 3]), group=32),
    "exp": lambda g: g.Exp(g.input([1024])),
}


@pytest.fixture
def assembly(tvmc, directory):
    def compile_to_assembly(target):
        assert tvmc("compile", "model.onnx", "--target", target, "--dump-code", "asm").status == 0
        return (directory / "module.tar.asm").read_text()

    return compile_to_assembly


@pytest.mark.parametrize("target", MULTIPLY_ADDS, ids=["avx512", "avx2", "neon"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernels_use_vector_multiply_adds(assembly, directory, target, kernel):
    g = Graph()
    (directory / "model.onnx").write_bytes(g.model(KERNELS[kernel](g)).SerializeToString())
    code = assembly(target)
    assert len(re.findall(MULTIPLY_ADDS[target], code)) >= 4
    assert not re.search(r"vfmadd\d+ss|fmadd\s+s\d", code), "some of the work is scalar"


def test_mattr_disables_instructions(assembly):
    code = assembly("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -mattr=-avx512f,-fma")
    assert "%ymm" in code
    assert "%zmm" not in code
    assert "vfmadd" not in code


def test_cross_compiler_links_model(tvmc, emulator, classifier):
    flags = ["--cross-compiler", emulation.CROSS_COMPILER, "--cross-compiler-options=-s -Wl,-O1"]
    result = tvmc("compile", "model.onnx", "--target", emulation.TARGET, "-o", "arm.so", *flags)
    assert result == (0, "", "")
    inputs = make_random_inputs(classifier, batch=3)
    model = emulator.load("./arm.so", tensmith.compile(classifier))
    assert_outputs(model, inputs, create_float64_reference(classifier)(inputs))


@requires_x86
def test_cross_compiled_model_saves_but_does_not_run(tvmc, classifier):
    model = tensmith.compile(classifier, emulation.TARGET)
    with pytest.raises(OSError, match=r"(?i)aarch64"):
        model.run(make_random_inputs(classifier, batch=1))
    for name in ("arm.so", "arm.tar"):
        model.save(name)
        with pytest.raises(OSError, match=rf"(?i){name}.*aarch64"):
            tensmith.load(name)
        assert tvmc("run", name).status == 4


@requires_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_pre_avx2_cpu_runs_only_portable_target(directory):
    tensmith.compile("model.onnx", "llvm").save("portable.so")
    tensmith.compile("model.onnx", "llvm -mcpu=haswell").save("haswell.so")
    script = """if True:
        from tensmith.cli import main
        print(main(["run", "portable.so"]), main(["run", "haswell.so"]))
    """
    command = ["qemu-x86_64", "-cpu", "SandyBridge", sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout == "0 4\n", result.stderr
    assert re.search(r"Error: .*haswell.so.*another CPU.*lacks avx2, fma", result.stderr)


@pytest.mark.parametrize(
    "target, error, message",
    [
        ("", ValueError, "kinds"),
        ("vulkan", ValueError, "vulkan.*llvm"),
        ("llvm -mcpu=z80", ValueError, "z80"),
        ("llvm -mcpu", ValueError, "-mcpu"),
        ("llvm -mcpu='haswell", ValueError, "-mcpu='haswell"),
        ("llvm -mattr=+warp", ValueError, "warp"),
        ("llvm -mtriple=wasm32", NotImplementedError, "wasm32.*aarch64"),
        *(
            (f"llvm -mtriple={triple}", NotImplementedError, f"{triple}.*glibc")
            for triple in (
                "aarch64-linux-android",
                "arm64-linux-android21",
                "x86_64-unknown-linux-musl",
                "x86_64-alpine-linux",
                "x86_64-linux-uclibc",
                "x86_64-linux-gnux32",
                "aarch64-linux-ohos",
                "aarch64-none-elf",
                "arm64-apple-darwin",
                "x86_64-w64-mingw32",
            )
        ),
        ("llvm -mcpu=native -mtriple=x86_64-linux-musl", NotImplementedError, "musl.*glibc"),
        ("native -mcpu=haswell", ValueError, "native"),
    ],
)
def test_invalid_target_is_rejected(tvmc, target, error, message):
    with pytest.raises(error, match=message):
        tensmith.compile("model.onnx", target)
    result = tvmc("compile", "model.onnx", "--target", target)
    assert result.status == 4
    assert re.match(f"Error: .*{message}", result.stderr)
