"""The target `llvm`: one x86-64 library with kernels for several CPUs."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.models import (
    BOUNDARY_SIZES,
    Graph,
    build_small_cnn,
    build_small_transformer,
    make_random_inputs,
)
from support.reference import assert_outputs, create_float64_reference
from tensmith.compiler import compile_with_report

if platform.machine() != "x86_64":
    pytest.skip("needs an x86-64 CPU", allow_module_level=True)

FLAGS = Path("/proc/cpuinfo").read_text().split()
# The variant for Zen 5 is correct wherever AVX-512 is.
VARIANTS = [n for n, flag in enumerate(["avx512vl", "avx512vl", "avx2", "sse2"]) if flag in FLAGS]


@pytest.fixture
def check_variants(guarded_host, tmp_path):
    def check_all_variants(source, *input_sets):
        model = tensmith.compile(source, "llvm")
        model.save(tmp_path / "model.so")
        variants = [guarded_host.load(tmp_path / "model.so", model, n) for n in VARIANTS]
        for inputs in input_sets:
            expected = create_float64_reference(source)(inputs)
            for each in [model, *variants]:
                assert_outputs(each, inputs, expected)

    return check_all_variants


@pytest.mark.parametrize("make, size", [(build_small_cnn, 2), (build_small_transformer, 77)])
def test_every_variant_runs_full_model(check_variants, make, size):
    source = make()
    check_variants(source, *(make_random_inputs(source, n=n) for n in (1, size)))


@pytest.mark.parametrize("seed", range(4))
def test_all_vector_widths_share_packed_panels(check_variants, seed):
    g = Graph(seed)
    rows = "n" if seed % 2 else g.choose(BOUNDARY_SIZES)
    k, columns = g.choose([5, 64, 301, 1100]), g.choose([*BOUNDARY_SIZES, 100, 250])
    channels = g.choose(BOUNDARY_SIZES[3:])
    image = g.input([1, channels, 6, rows])
    source = g.model(
        g.Add(g.MatMul(g.input([rows, k]), g.random([k, columns])), g.random([columns])),
        g.MatMul(g.input([2, 9, 33], np.float64), g.input([2, 33, rows], np.float64)),
        g.Conv(image, g.random([channels, 1, 3, 3]), group=channels, pads=[1] * 4),
        g.Conv(image, g.random([columns, channels, 3, 3]), pads=[1] * 4),
    )
    check_variants(source, *(make_random_inputs(source, n=n) for n in (1, 37)))


def build_large_matmul():
    g = Graph()
    return g.model(g.MatMul(g.input([200, 700]), g.random([700, 600])))


def test_other_variants_use_fast_inner_product_weights(check_variants):
    source = build_large_matmul()
    inputs = make_random_inputs(source)
    adversarial = {"x0": inputs["x0"].copy()}
    adversarial["x0"][[3, 50, 199], [1, 699, 7]] = np.nan, np.inf, 1e6
    check_variants(source, inputs, adversarial)


def test_each_instruction_set_has_kernels_and_shares_weights(tmp_path):
    model, _, [(_, code)] = compile_with_report(
        build_large_matmul(), "llvm", listings=["assembly"]
    )[:3]
    for instruction in (r"vfmadd\d+ps\s.*%zmm", r"vfmadd\d+ps\s.*%ymm", r"\smulps\s.*%xmm"):
        assert re.search(instruction, code)
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.2 * 700 * 600 * 4


def test_best_supported_variant_is_selected(tmp_path):
    """Renaming a required feature in the file disables that variant."""
    source = build_large_matmul()
    inputs = make_random_inputs(source)
    tensmith.compile(source, "llvm").save(tmp_path / "model.so")
    content = (tmp_path / "model.so").read_bytes()
    for variant, feature in enumerate([b" znver5\0", b" avx512f ", b" avx2 "], start=1):
        content = content.replace(feature, feature.upper())
        (tmp_path / f"{variant}.so").write_bytes(content)
        launches = tensmith.load(tmp_path / f"{variant}.so").profile(inputs)
        assert launches[-1].kernel.endswith(f"_v{max(variant, VARIANTS[0])}")


def test_reported_target_is_portable(classifier):
    target = tensmith.compile(classifier, "llvm").target
    assert target == "llvm -mtriple=x86_64-unknown-linux-gnu"
    assert tensmith.compile(classifier, target).target == target
