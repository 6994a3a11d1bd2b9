import platform
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tensmith
from support.commands import build_cpp_deploy, run_command, run_in_cpp
from support.reference import assert_close, create_ort_reference

from support import ROOT

DIGITS = ROOT / "apps/demo/digits.onnx"
IMAGES = np.load(ROOT / "apps/demo/held_out.npz")["images"]


@pytest.fixture(scope="module")
def run_model(tmp_path_factory):
    return build_cpp_deploy(tmp_path_factory.mktemp("cpp_deploy"))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    library = tmp_path_factory.mktemp("digits") / "digits.so"
    tensmith.compile(DIGITS).save(library)
    return library


def compute_expected(images):
    return create_ort_reference(onnx.load(DIGITS))({"image": images})[0]


def capture_error(*command, cwd):
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 1, result.stderr
    assert not list(cwd.glob("output_*"))
    return result.stderr


def test_demo_accuracy_matches_onnx_runtime():
    labels = np.load(ROOT / "apps/demo/held_out.npz")["labels"]
    correct = np.count_nonzero(compute_expected(IMAGES).argmax(axis=1) == labels)
    assert correct > 0.95 * len(labels)
    assert f"{correct} of {len(labels)}" in run_command(sys.executable, ROOT / "apps/demo/demo.py")


@pytest.mark.parametrize("batch", [1, 7, 360])
def test_cpp_matches_onnx_runtime(run_model, digits, tmp_path, batch):
    (output,) = run_in_cpp(run_model, digits, [IMAGES[:batch]], tmp_path / "run")
    assert_close(output, compute_expected(IMAGES[:batch]))


def test_cpp_infers_batch_from_raw_file_size(run_model, digits, tmp_path):
    IMAGES[:5].tofile(tmp_path / "images.bin")
    printed = run_command(run_model, digits, "images.bin", "--time=3", "--threads=1", cwd=tmp_path)
    assert re.fullmatch(r"median of 3 runs on 1 thread\(s\): [\d.e-]+ ms\n", printed)
    assert_close(np.load(tmp_path / "output_0.npy"), compute_expected(IMAGES[:5]))


def test_cpp_reads_and_writes_other_types_and_ranks(run_model, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (int64[n] x, int64 limit, bool[n] keep, uint8[a, b] table)
            => (bool[n] kept, int64 doubled, uint8[b, a] turned) {
          less = Less(x, limit)
          kept = And(less, keep)
          doubled = Add(limit, limit)
          turned = Transpose(table)
        }""")
    tensmith.compile(model).save(tmp_path / "model.so")
    x, limit, keep = np.array([1, 9, 2]), np.array(5), np.array([True, True, False])
    table = np.arange(6, dtype=np.uint8).reshape(2, 3)
    inputs = [x, limit, keep, table]
    outputs = run_in_cpp(run_model, tmp_path / "model.so", inputs, tmp_path / "run")
    for output, expected in zip(outputs, [(x < limit) & keep, 2 * limit, table.T], strict=True):
        assert_close(output, expected)


def test_cpp_reads_one_sub_byte_element_per_byte(run_model, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (int4[n] x) => (float[n] y) { y = Cast<to = 1>(x) }""")
    tensmith.compile(model).save(tmp_path / "model.so")
    (tmp_path / "x.bin").write_bytes(bytes([1, 7, 15]))
    run_command(run_model, "model.so", "x.bin", cwd=tmp_path)
    assert np.load(tmp_path / "output_0.npy").tolist() == [1, 7, -1]


def test_cpp_prints_signature(run_model, digits):
    assert run_command(run_model, digits).splitlines() == [
        "input image: float32[batch, 1, 8, 8]",
        "output probabilities: float32[batch, 10]",
    ]


@pytest.mark.parametrize(
    ("array", "corrupt", "message"),
    [
        (IMAGES[:2].astype(np.float64), None, r"must be float32\[batch, 1, 8, 8\], but is float64"),
        (IMAGES[:2, 0], None, r"but is float32\[2, 8, 8\]"),
        (np.asfortranarray(IMAGES[:2]), None, "not row-major"),
        (IMAGES[:2].astype(">f4"), None, "not a little-endian"),
        (IMAGES[:2], lambda content: content[:-1], "511 bytes of data do not match"),
        (IMAGES[:2], lambda content: content[:40], "header is corrupt"),
        (IMAGES[:2], lambda content: content.replace(b"(2,", b"(x,"), "header is corrupt"),
        (IMAGES[:2], lambda content: b"", "not a .npy file"),
    ],
)
def test_cpp_reports_invalid_input(run_model, digits, tmp_path, array, corrupt, message):
    path = tmp_path / "x.npy"
    np.save(path, array)
    if corrupt:
        path.write_bytes(corrupt(path.read_bytes()))
    assert re.search(message, capture_error(run_model, digits, path, cwd=tmp_path))


def test_cpp_reports_invalid_arguments(run_model, digits, tmp_path):
    (tmp_path / "short.bin").write_bytes(bytes(300))
    for arguments, message in [
        (["absent.so"], "absent.so"),
        ([DIGITS], "digits.onnx"),
        ([digits, "absent.npy"], "absent.npy: No such file"),
        ([digits, "short.bin"], "300 bytes of data do not match"),
        ([digits, "a.npy", "b.npy"], "takes 1 input(s), got 2"),
        ([digits, "--threads", "0"], "not a positive integer"),
    ]:
        assert message in capture_error(run_model, *arguments, cwd=tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_pre_avx2_cpu_rejects_avx2_library_and_runs_portable(run_model, tmp_path):
    tensmith.compile(DIGITS, "llvm -mcpu=haswell").save(tmp_path / "avx2.so")
    tensmith.compile(DIGITS, "llvm").save(tmp_path / "portable.so")
    np.save(tmp_path / "x.npy", IMAGES[:3])
    on_nehalem = ["qemu-x86_64", "-cpu", "Nehalem", run_model]

    error = capture_error(*on_nehalem, "avx2.so", "x.npy", cwd=tmp_path)
    assert re.search(r"compiled for another CPU .*haswell.*avx2", error)
    run_command(*on_nehalem, "portable.so", "x.npy", cwd=tmp_path)
    assert_close(np.load(tmp_path / "output_0.npy"), compute_expected(IMAGES[:3]))
