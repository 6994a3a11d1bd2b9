"""Eager PyTorch's results for scalars, NaN, ties and out-of-range values, element by element."""

import math

import pytest
import tensmith

torch = pytest.importorskip("torch")

from support.torch_reference import export_program, randn  # noqa: E402
from tensmith.pytorch.reports import collect_reports  # noqa: E402
from torch.nn import functional as F  # noqa: E402

NAN, INF = math.nan, math.inf
DYNAMIC = torch.export.Dim.DYNAMIC


def assert_elements_match(actual, expected, tolerance):
    """Both map the name of a case to its result. With no tolerance, the sign of 0 counts too."""
    for name, x, y in zip(expected, actual, expected.values(), strict=True):
        x = torch.from_dlpack(tensmith.ffi.from_dlpack(x))
        describe = f"{name}: {{}}".format
        torch.testing.assert_close(
            x, y, rtol=tolerance, atol=tolerance, equal_nan=True, msg=describe
        )
        if not tolerance:
            assert torch.equal(x[y == 0].signbit(), y[y == 0].signbit()), name


def check_exported(function, *input_sets, dynamic=None, tolerance=0):
    model = tensmith.compile(export_program(function, *input_sets[0], dynamic=dynamic))
    for inputs in input_sets:
        assert_elements_match(model(*inputs), function(*inputs), tolerance)


def check_compiled(function, *input_sets, tolerance=0):
    torch._dynamo.reset()
    compiled = torch.compile(function, backend="tensmith", fullgraph=True)
    with collect_reports() as reports:
        for inputs in input_sets:
            assert_elements_match(compiled(*inputs).values(), function(*inputs), tolerance)
    assert reports and not any(report.fallbacks for report in reports)


SCALAR_OPERATIONS = {
    "add": lambda x, s: x + s,
    "rsub": lambda x, s: s - x,
    "mul": lambda x, s: x * s,
    "mul_scalar_first": lambda x, s: torch.mul(s, x),
    "div": lambda x, s: x / s,
    "div_trunc": lambda x, s: x.div(s, rounding_mode="trunc"),
    "floor_divide": lambda x, s: x // s,
    "floor_divide_scalar_first": lambda x, s: s // x,
    "remainder": lambda x, s: x % s,
    "remainder_scalar_first": lambda x, s: s % x,
    "fmod": lambda x, s: x.fmod(s),
    "le": lambda x, s: x <= s,
    "isin": lambda x, s: torch.isin(x, s),
    "searchsorted": lambda x, s: torch.searchsorted(x[-1:], s),
    "bucketize": lambda x, s: torch.bucketize(s, x[-1:], right=True),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_scalar_rounding_matches_eager(dtype):
    def compute_cases(x, scalar_tensor, integers):
        operands = {"number": 0.7, "tensor of rank 0": scalar_tensor}
        return {
            **{
                f"{name} with a {kind}": operation(x, scalar)
                for name, operation in SCALAR_OPERATIONS.items()
                for kind, scalar in operands.items()
            },
            "hardshrink": F.hardshrink(x, 0.7),
            "threshold": F.threshold(x, 0.7, 5),
            "leaky_relu": F.leaky_relu(x, 0.7),
            "integer tensor": x - integers,
            "div_trunc of tensors": x.div(x.flip(0) / 64, rounding_mode="trunc"),
            "floor_divide of tensors": x // (x.flip(0) / 64),
        }

    x = torch.cat([randn(59) * 30, torch.tensor([0.7]) * torch.tensor([4, -4, 2, -1, 1])])
    scalar_tensor = torch.tensor(0.7, dtype=torch.float64)
    check_exported(compute_cases, (x.to(dtype), scalar_tensor, torch.arange(2049, 2049 + 64)))


def test_out_of_range_casts():
    names = """float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float16 bfloat16 uint8 int8
        int16 int32 int64"""
    dtypes = [getattr(torch, name) for name in names.split()]

    def compute_cases(x):
        return {
            **{f"to {dtype}": x.to(dtype).double() for dtype in dtypes},
            **{
                f"copy_ to {d}": x.new_empty(x.shape, dtype=d).copy_(x.float()).double()
                for d in dtypes
            },
        }

    # Rounding the last to float32 first would change its float16 value.
    values = [INF, NAN, 1e30, 3e9, 70000, 465, 300.7, 200, 1.5, 1 + 2**-11 + 2**-30]
    x = torch.tensor(values, dtype=torch.float64)
    check_exported(compute_cases, (torch.cat([x, -x]),))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32], ids=str)
def test_scalars_outside_integer_range(dtype):
    def compute_cases(x):
        return {
            "clamp saturates": x.clamp(-(2**32) - 1, 2**32 + 5),
            "hardtanh saturates": F.hardtanh(x, 3, 2**32 + 5),
            "add wraps": x + 300,
            "threshold truncates": F.threshold(x - 5, -2.5 if dtype.is_signed else 2.5, 1),
        }

    check_exported(compute_cases, (torch.tensor([0, 3, 7, 44, -1]).to(dtype),))


def test_overflow_and_nan_in_compositions():
    def compute_cases(x):
        return {
            "hypot": torch.hypot(x.flatten(), x.view(-1, 1)).log(),
            "angle": x.angle(),
            "cdist 0": torch.cdist(x, x, 0),
            "cdist inf": torch.cdist(x, x, INF),
            "addmm without the product": torch.addmm(x[0], x, x, alpha=0),
        }

    x = torch.tensor([[0, -3e-30, 4e-30], [NAN, 1, -INF], [3e30, 4e30, 1e-40]])
    check_exported(compute_cases, (x,), tolerance=1e-6)


def test_histograms():
    def compute_cases(x, indices):
        return {
            "histc": x.histc(7, -0.9, 1.2),
            "float16 histc": x.half().histc(7, -0.9, 1.2),
            "bincount": indices.bincount(minlength=5),
            "weighted bincount": indices.bincount(x[:3].round()),
        }

    x = torch.arange(-15, 15) / 10
    check_exported(compute_cases, (x, torch.tensor([2, 0, 2])), (x, torch.tensor([7, 1, 1])))


def test_exactly_representable_results_are_exact():
    def compute_cases(x, exponents, flags):
        return {
            "log2": (2**x).log2(),
            "log10": (10**x).log10(),
            "float64 log10": (10 ** x.double().abs()).log10(),
            "sqrt as pow": (x.clamp(max=0) * INF) ** 0.5,
            "wrapping pow": (exponents[:, None] - 3) ** exponents,
            "wrapping uint8 pow": 3 ** exponents.to(torch.uint8),
            "constant exponent": exponents**70,
            "sum of bools": flags.sum(dtype=torch.bool),
            "integer arange": torch.arange(0.5, 4, 1.5, dtype=torch.int64),
        }

    exponents = torch.tensor([0, 1, 2, 5, 6, 9, 63, 64, 70, 2**62 + 1])
    check_exported(
        compute_cases, (torch.arange(-9.0, 10), exponents, torch.ones(256, dtype=torch.bool))
    )


@pytest.mark.parametrize(
    "operation",
    [torch.floor_divide, torch.remainder, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")],
)
def test_integer_division_by_zero_raises(operation):
    a = torch.tensor([5, -6])
    model = tensmith.compile(export_program(operation, a, a + 1))
    assert model(a, a - 1).tolist() == operation(a, a - 1).tolist()
    with pytest.raises(ValueError, match="zero"):
        model(a, a - 5)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_searchsorted_matches_eager(is_dynamic):
    def compute_cases(rows, values):
        sequence, sorter = rows.sort()
        return {
            "left": torch.searchsorted(sequence, values),
            "right": torch.searchsorted(sequence, values, side="right", out_int32=True),
            "sorter": torch.searchsorted(rows, values, sorter=sorter),
            "unsorted": torch.bucketize(values, rows[0]),
        }

    def create_inputs(length):
        rows = randn(4, length).round()
        for nan_count, row in enumerate(rows):
            row[: 2 * nan_count] = NAN
        return rows, torch.tensor([-INF, -1, 0, 0.5, 1, 9, INF, NAN]).repeat(4, 1)

    lengths = (7, 2, 16, 33) if is_dynamic else (7,)
    dynamic = ({1: DYNAMIC}, None) if is_dynamic else None
    check_exported(compute_cases, *map(create_inputs, lengths), dynamic=dynamic)


def test_nan_and_ties():
    def compute_cases(x):
        grid = torch.arange(-12.0, 12).view(1, 1, 12, 2) / 4
        results = {
            "unique": x.unique(return_counts=True),
            "max_pool": F.max_pool2d(x, 3, 1, 1, return_indices=True),
            "adaptive_max_pool": F.adaptive_max_pool2d(x, (3, 2), return_indices=True),
            "grid_sample": [F.grid_sample(x, grid, "nearest", "reflection", False)],
            "pads": [F.pad(x, (-2, 3, 2, -3), mode) for mode in ("reflect", "replicate")],
        }
        return {f"{name} {i}": y for name, ys in results.items() for i, y in enumerate(ys)}

    x = randn(1, 2, 4, 4).round().abs()
    x[0, 0, 1, 1] = x[0, 0, 1, 0] = x[0, 0, 2, 0] = NAN
    check_exported(compute_cases, (x,))


def interpolate_all_modes(x):
    modes = [("nearest", False), ("nearest-exact", False)]
    modes += [(mode, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)]
    return {
        f"{mode} {antialias=} {scale=}": F.interpolate(x, None, scale, mode, antialias=antialias)
        for mode, antialias in modes
        for scale in ([(1.2, 2.1), (2.2, 1.0)] if mode == "nearest" else [(1.2, 2.1)])
    }


@pytest.mark.parametrize("check", [check_exported, check_compiled])
def test_interpolate_with_extent_preserving_or_doubling_scale(check):
    def compute_cases(small, large, channels_last):
        return {
            **interpolate_all_modes(small),
            "large": F.interpolate(large, scale_factor=(1.2, 2.0)),
            "channels_last": F.interpolate(channels_last, scale_factor=(1.2, 2.0)),
            "rank 3": F.interpolate(small[0], scale_factor=1.2),
            "inexact reciprocal": F.interpolate(small[0], scale_factor=41),
        }

    large = randn(1, 4, 4, 70)
    channels_last = large.contiguous(memory_format=torch.channels_last)
    check(compute_cases, (randn(1, 2, 4, 3), large, channels_last), tolerance=1e-5)


def test_interpolate_with_dynamic_extents():
    inputs = [(randn(1, 2, *size),) for size in ((6, 5), (4, 3), (4, 70))]
    dynamic = ({2: DYNAMIC, 3: DYNAMIC},)
    check_exported(interpolate_all_modes, *inputs, dynamic=dynamic, tolerance=1e-4)


def test_interpolate_uint8_in_fixed_point():
    def compute_cases(x):
        return {
            f"{mode} {antialias=} {size=}": F.interpolate(x, size, mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias, size in ((False, (23, 7)), (True, (5, 17)))
        }

    check_exported(compute_cases, ((randn(1, 3, 13, 11) * 999).long().to(torch.uint8),))
