"""A third-party backend in C, and the errors for violations of the backend interface."""

import subprocess

import numpy as np
import pytest
import tensmith
from support.models import parse_model
from tensmith.ffi.config import get_include_dir, get_lib_dir

MODEL = parse_model("(float[2, 3] x) => (y) { a = Neg(x) y = Exp(a) }")
SOURCE = """
#include <stddef.h>
#include <string.h>
#include <tensmith/backend.h>

static const TensmithClaim* claim(const TensmithNode* node, const char* precision) {
  static const int64_t repeated[] = {0, 0};
  static TensmithClaimedTensor input;
  static TensmithClaim made = {sizeof made, 1, &input, NULL, "exp"};
  if (strcmp(node->operation, "exp") != 0) return NULL;
  input.node = node->operands[0];
  CHANGE;
  return &made;
}

static TensmithObject* prepare(const char* recipe, DLDevice device, int64_t* scratch_bytes) {
  tensmith_ffi_raise("OSError", recipe);
  return NULL;
}

const TensmithBackend tensmith_backend = {TABLE};
"""
SHORTER_TABLE = 'offsetof(TensmithBackend, use_threads), 1, "cpu", claim, prepare'


@pytest.fixture
def compile_with(tmp_path, monkeypatch):
    def compile_with(change="", table=SHORTER_TABLE):
        source = SOURCE.replace("CHANGE", change).replace("TABLE", table)
        command = ["cc", "-shared", "-fPIC", f"-I{get_include_dir()}", "-xc", "-", "-o"]
        command += [
            tmp_path / "libtensmith_backend_mine.so",
            f"-L{get_lib_dir()}",
            "-ltensmith_ffi",
        ]
        subprocess.run(command, input=source, text=True, check=True)
        monkeypatch.setenv("TENSMITH_BACKEND_PATH", str(tmp_path))
        return tensmith.compile(MODEL, "mine, native")

    return compile_with


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ("input.order = repeated", "order must be a permutation of the axes"),
        ("input.node = node", "inputs must be tensors that precede the claimed node"),
        ("made.recipe = NULL", "recipe must not be NULL"),
    ],
)
def test_invalid_claim_is_rejected(compile_with, change, rule):
    with pytest.raises(ValueError, match=f"backend mine returned an invalid claim for Exp.*{rule}"):
        compile_with(change)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("40, 7", "has version 7 of the interface"),
        ('40, 1, "cpu"', "lacks device, claim or prepare"),
    ],
)
def test_invalid_function_table_is_rejected(compile_with, table, reason):
    with pytest.raises(OSError, match=reason):
        compile_with(table=table)


def test_missing_or_failing_backend_raises_error(compile_with, tmp_path, monkeypatch):
    model = compile_with()
    with pytest.raises(OSError, match="cannot run this model: exp"):
        model(np.zeros((2, 3), np.float32))
    model.save(tmp_path / "model.so")
    monkeypatch.delenv("TENSMITH_BACKEND_PATH")
    with pytest.raises(OSError, match="the backend mine is not installed"):
        tensmith.load(tmp_path / "model.so")
