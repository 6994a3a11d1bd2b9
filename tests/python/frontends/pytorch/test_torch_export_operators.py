"""Complex numbers, FFTs, torchvision's operators, view(dtype) and random operators."""

import math

import numpy as np
import pytest
import tensmith

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, check_program, export_program, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

AUTO = Dim.AUTO


def to_real_pairs(values):
    def convert(x):
        return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.resolve_neg()

    return pytree.tree_map(convert, values)


def check_complex(model, *input_sets, dynamic=None):
    compiled = tensmith.compile(export_program(model, *input_sets[0], dynamic=dynamic))
    for inputs in input_sets:
        with torch.no_grad():
            assert_same(compiled(*to_real_pairs(inputs)), to_real_pairs(model(*inputs)))


def make_complex(*shape, dtype=torch.float32):
    return torch.view_as_complex(randn(*shape, 2, dtype=dtype))


def test_rotary_embedding_with_complex_buffer():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("freqs_cis", torch.polar(torch.ones(16, 4), randn(16, 4)))

        def forward(self, x):
            pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
            return torch.view_as_real(pairs * self.freqs_cis[: x.shape[1]]).flatten(2)

    check_program(Rotary(), [randn(2, 5, 8)], [randn(1, 16, 8)], dynamic=({0: AUTO, 1: AUTO},))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_complex_arithmetic(dtype):
    def forward(z, x):
        w = torch.complex(x, x.flip(0))
        return [
            *(z + w, 1 - z, z.sub(x, alpha=2j), z * w, x * z, z * (2 - 1j), x * 1j, -z, z / w),
            *(z / x, x / z, z**2, z**-1, z**w, z**1.5, 2**z, z.sqrt(), z.exp(), z.log(), z.sin()),
            *(z.cos(), z.abs(), z.angle(), z.sgn(), z.conj(), z.conj().imag, z.real, z.norm()),
            *(torch.polar(x.abs(), x), z == z.flip(0), z != 1j, z.var(0), z.mean(), z.cumsum(1)),
        ]

    check_complex(forward, [make_complex(3, 4, dtype=dtype), randn(3, 4, dtype=dtype)])


def test_complex_magnitudes_and_quotients_neither_overflow_nor_underflow():
    z = torch.tensor([3 + 4j, 5e30 + 12e30j, 5e-30 - 12e-30j, -4 + 0j, complex(-4, -0.0)])
    model = tensmith.compile(export_program(lambda z: (z.abs(), z / z.conj(), z.sqrt()), z))
    expected = to_real_pairs([z.abs(), z / z.conj(), z.sqrt()])
    for actual, reference in zip(model(torch.view_as_real(z)), expected, strict=True):
        np.testing.assert_allclose(actual, reference, rtol=1e-6)


def test_complex_views_indexing_and_matmuls():
    def forward(z, x):
        updated = z.clone()
        updated[1:, 0] = 2j
        updated.imag[0] = x[0]
        return [
            *(updated, z.T.reshape(-1)[1::2], torch.cat([z, x], -1), z[:, [2, 0]], z[x > 0]),
            *(z.split(3, 1), F.pad(z, (1, 2), value=3), torch.where(x > 0, z, x), z.sum(), z[0, 1]),
            *(z @ z.mH, torch.einsum("ab,ac->bc", z, z), F.linear(z, z, z[:, 0]), z.roll(1, -1)),
            *(x.to(torch.complex128), z.bool(), torch.zeros_like(z), z.view(torch.float32)),
            *(x.view(torch.complex64), torch.cond(x.sum() > 0, lambda z: z * z, torch.exp, (z,))),
        ]

    inputs = [[make_complex(rows, 4), randn(rows, 4)] for rows in (3, 6)]
    check_complex(forward, *inputs, dynamic=({0: AUTO}, {0: AUTO}))


def test_missing_complex_converter_is_reported():
    with pytest.raises(NotImplementedError, match=r"aten\.atan\.default of complex numbers"):
        tensmith.compile(export_program(torch.atan, make_complex(3)))


@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
def test_fourier_transforms(norm):
    def forward(x, z):
        fft = torch.fft
        return [
            *(fft.fft(x, norm=norm), fft.ifft(z, 9, 0, norm), fft.rfft(x, 4, 1, norm)),
            *(fft.irfft(z, norm=norm), fft.irfft(z, 7, norm=norm), fft.hfft(z, norm=norm)),
            *(fft.ihfft(x, norm=norm), fft.fftn(x, norm=norm), fft.ifft2(z, norm=norm)),
            *(fft.rfftn(x, dim=(2, 0), norm=norm), fft.irfftn(z, (5, 4), (1, 0), norm)),
        ]

    check_complex(forward, [randn(2, 5, 6), make_complex(3, 6)])


def test_stft_and_fft_with_dynamic_length():
    def forward(x):
        spectrum = torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)
        return spectrum.abs() ** 2, torch.fft.fftshift(torch.fft.fft(x), -1)

    check_complex(forward, [randn(2, 50)], [randn(1, 67)], dynamic=({0: AUTO, 1: AUTO},))


def test_istft_inverts_stft():
    def forward(x, window):
        return torch.istft(torch.stft(x, 16, window=window, return_complex=True), 16, window=window)

    check_program(forward, [randn(2, 48), torch.hamming_window(16)])


def test_views_as_other_types():
    def forward(x, data):
        return [
            *(
                x.view(torch.int32),
                x.view(torch.uint8),
                x.view(torch.int64),
                x[0, 0].view(torch.int32),
            ),
            *(
                x.view(torch.bfloat16)[:, 1::2],
                x.half().view(torch.int16),
                (x > 0).view(torch.int8),
            ),
            *(data.view(torch.int32), data.view(torch.int64), data.view(torch.uint8)),
            (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32),
        ]

    inputs = [[randn(rows, 4), (randn(rows, 8) * 50).to(torch.int8)] for rows in (3, 1)]
    check_program(forward, *inputs, dynamic=({0: AUTO}, {0: AUTO}), error=0)


def make_boxes(count):
    """Some are inverted, empty or partly outside of a 20 x 20 image."""
    corners = torch.randint(-3, 20, (count, 2), generator=torch.Generator().manual_seed(count))
    return torch.cat([corners, corners + (randn(count, 2) * 4 + 6).round()], 1)


def test_roi_align_and_roi_pool():
    ops = pytest.importorskip("torchvision.ops")

    def forward(x, rois):
        return [
            ops.roi_align(x, rois, (2, 3), 0.5),
            ops.roi_align(x, rois, 2, 0.4, sampling_ratio=2, aligned=True),
            ops.roi_align(x, rois, 3, 0.5, aligned=True),
            ops.roi_pool(x, rois, (3, 2), 0.5),
        ]

    def make_inputs(count):
        return [
            randn(2, 3, 10, 9),
            torch.cat([torch.arange(count)[:, None] % 2, make_boxes(count)], 1),
        ]

    model = check_program(forward, *map(make_inputs, (5, 40, 1, 0)), dynamic=(None, {0: AUTO}))
    with pytest.raises(ValueError, match="batch index"):
        model(randn(2, 3, 10, 9), torch.full((1, 5), 2.0))


def test_nms_and_batched_nms():
    ops = pytest.importorskip("torchvision.ops")

    def forward(boxes, scores, labels):
        selected_indices = [ops.nms(boxes, scores, threshold) for threshold in (0.0, 0.2, 0.5)]
        return selected_indices, boxes[ops.batched_nms(boxes, scores, labels, 0.1)]

    inputs = [[make_boxes(n), randn(n).round(), torch.arange(n) % 3] for n in (20, 200, 1)]
    check_program(forward, *inputs, dynamic=({0: AUTO},) * 3)


SAMPLE_COUNT = 20000
# Each has a function of a tensor of 0.25s, its mean and its variance.
DISTRIBUTIONS = [
    (lambda x: torch.rand(x.shape), 1 / 2, 1 / 12),
    (lambda x: torch.rand(x.shape), 1 / 2, 1 / 12),
    (lambda x: torch.rand_like(x, dtype=torch.float16), 1 / 2, 1 / 12),
    (lambda x: torch.empty_like(x).uniform_(-1, 3), 1, 16 / 12),
    (lambda x: torch.randn(x.shape, dtype=torch.float64), 0, 1),
    (torch.randn_like, 0, 1),
    (lambda x: torch.randn(x.shape, dtype=torch.complex64).imag, 0, 1 / 2),
    (lambda x: torch.normal(x, 2.0), 1 / 4, 4),
    (lambda x: torch.normal(1.0, x), 1, 1 / 16),
    (lambda x: torch.normal(x, x), 1 / 4, 1 / 16),
    (lambda x: torch.empty_like(x).normal_(3, 2), 3, 4),
    (lambda x: torch.empty_like(x).log_normal_(1, 2).log(), 1, 4),
    (lambda x: torch.empty_like(x).exponential_(2), 1 / 2, 1 / 4),
    (lambda x: torch.empty_like(x).geometric_(0.25), 4, 12),
    (lambda x: torch.empty_like(x).cauchy_().atan(), 0, math.pi**2 / 12),
    (lambda x: torch.randint(-3, 4, x.shape), 0, 4),
    (lambda x: torch.randint_like(x, 5), 2, 2),
    (lambda x: torch.empty_like(x, dtype=torch.uint8).random_(), 127.5, (256**2 - 1) / 12),
    (torch.bernoulli, 1 / 4, 3 / 16),
    (lambda x: torch.empty_like(x).bernoulli_(0.5), 1 / 2, 1 / 4),
    (lambda x: F.dropout(x, 0.75), 1 / 4, 3 / 16),
    (lambda x: F.rrelu(-4 * x, 0.0, 1.0, training=True), -1 / 2, 1 / 12),
    (lambda x: torch.multinomial(torch.tensor([1.0, 0, 3]), SAMPLE_COUNT, True), 3 / 2, 3 / 4),
    (lambda x: torch.multinomial(x[:, None] * torch.tensor([1, 0, 3]), 2)[:, 1], 1 / 2, 3 / 4),
    (lambda x: torch.randperm(SAMPLE_COUNT) / SAMPLE_COUNT, 1 / 2, 1 / 12),
]


def test_random_operators_match_distributions_and_are_independent():
    def forward(x):
        return [draw(x) for draw, _, _ in DISTRIBUTIONS]

    x = torch.full((SAMPLE_COUNT,), 0.25)
    model = tensmith.compile(export_program(forward, x))
    first, second = model(x), model(x)
    # Every tolerance is at least 7 standard errors.
    for index, (actual, eager) in enumerate(zip(first, forward(x), strict=True)):
        _, mean, variance = DISTRIBUTIONS[index]
        assert (actual.dtype, actual.shape) == (eager.numpy().dtype, eager.shape), index
        assert actual.mean(dtype=np.float64) == pytest.approx(mean, abs=0.05 * variance**0.5), index
        assert actual.var(dtype=np.float64) == pytest.approx(variance, rel=0.15), index
    assert first[2].max() < 1
    assert len(np.unique(first[-1])) == SAMPLE_COUNT
    correlations = np.corrcoef([*first, *second]) - np.eye(2 * len(first))
    assert np.abs(correlations).max() < 0.06


def test_random_values_differ_between_iterations_and_subgraphs():
    from torch._higher_order_ops import map

    def forward(x):
        def add_noise(row):
            return row + torch.randn_like(row)

        branches = [torch.cond(x.sum() == 0, add_noise, torch.cos, (x,)) for _ in range(2)]
        return torch.cat([map(add_noise, x), map(add_noise, x), *branches])

    x = torch.zeros(4, 3, dtype=torch.float64)
    assert len(np.unique(tensmith.compile(export_program(forward, x))(x))) == 4 * x.numel()


def test_invalid_probabilities_are_rejected():
    x = torch.tensor([0.5, 0.5])
    model = tensmith.compile(
        export_program(lambda p, w: (p.bernoulli(), w.multinomial(1)), x, x.clone())
    )
    for inputs, message in ((x * 3, x), "probability"), ((x, -x), "weight"), ((x, x * 0), "weight"):
        with pytest.raises(ValueError, match=message):
            model(*inputs)
