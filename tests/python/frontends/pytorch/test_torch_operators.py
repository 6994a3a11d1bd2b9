"""ATen's operators against eager PyTorch. Each case is one model with an output for each use."""

import math

import pytest

torch = pytest.importorskip("torch")

from support.torch_reference import check_program, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

X, Y = randn(3, 5), randn(2, 3, 5)
IMAGE, VOLUME, SIGNAL = randn(2, 4, 9, 7), randn(1, 2, 5, 6, 4), randn(2, 4, 11)
INTEGERS = torch.tensor([[-7, 7, 0, 12, -1], [5, -6, 3, 1, 100], [2, 2, -2, 9, -9]])
ROWS = torch.tensor([[2, 0, 1, 1, 0], [0, 0, 2, 1, 2]])
SPECIAL = torch.tensor([0.0, -0.0, 1.0, -1.5, 2.5, math.inf, -math.inf, math.nan])

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor frac log
    log10 log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc isnan
    isinf isfinite signbit nan_to_num logical_not"""
ACTIVATIONS = """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid
    mish relu relu6 selu silu softplus softshrink softsign tanhshrink"""
BINARY = """add sub mul div floor_divide remainder fmod maximum minimum fmax fmin atan2 copysign eq
    ne lt le gt ge logical_and logical_or logical_xor"""
REDUCTIONS = "sum mean prod amax amin argmax argmin max min var std logsumexp any all"


def apply_all(module, names, *operands):
    return [getattr(module, name)(*operands) for name in names.split()]


def copy_and_assign(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def interpolate_modes(x, modes, **options):
    return [F.interpolate(x, mode=mode, **options) for mode in modes.split()]


CASES = {
    "unary": (
        lambda x, s: apply_all(torch, UNARY, x) + apply_all(torch, UNARY, s)[10:],
        X,
        SPECIAL,
    ),
    "activations": (
        lambda x: [
            *apply_all(F, ACTIVATIONS, x),
            F.gelu(x, approximate="tanh"),
            F.prelu(x, x[0, 0]),
        ],
        randn(2, 4, 4) * 3,
    ),
    "binary": (lambda x, y: apply_all(torch, BINARY, x, y), X, Y),
    "binary_special": (lambda s: apply_all(torch, BINARY, s, s[:, None]), SPECIAL),
    "integers": (
        lambda i: [
            *apply_all(torch, BINARY + " bitwise_and bitwise_or bitwise_xor", i, i[0] | 1),
            *(~i, i << 2, i >> 1, i**3, 2 ** i.abs().clamp(max=9), i.sign(), i.sqrt(), i.round()),
            torch.div(i, -4, rounding_mode="trunc"),
        ],
        INTEGERS,
    ),
    "promotion": (
        lambda x, i, b: [
            *(i + 0.5, i / 2, i.int() + i, x + i, x.double() * x, b + b, b * b, b + 1, b.sum()),
            *(i > 0.5, i.to(torch.uint8) == -1, x + torch.tensor(0.1, dtype=torch.float64), b < ~b),
            *(
                torch.where(b, i, x),
                torch.cat([x, i]),
                i.clamp(min=0.5),
                x.to(torch.int8),
                x.bool(),
            ),
            *(torch.add(x, i, alpha=2), 1 - x, i + (2**53 + 1), i.to(torch.int8).sum(), b.amax(0)),
        ],
        *(X * 3, INTEGERS, X > 0),
    ),
    "powers": (lambda x: [x.abs() ** p for p in (2, -1, -2, 0.5, -0.5, 0, 1.7, x)] + [2**x], X),
    "reductions": (
        lambda y: [
            *apply_all(torch, REDUCTIONS, y, 1),
            *apply_all(torch, REDUCTIONS.replace("logsumexp", ""), y),
            *(y.sum((0, 2), keepdim=True), y.var((1, 2), correction=0), y.norm(dim=-1), y.norm(1)),
            *(torch.var_mean(y, 0), y.cumsum(1), y.cumprod(-1), y.softmax(1), y.log_softmax(-1)),
        ],
        Y,
    ),
    "scalars": (
        lambda s: apply_all(torch, "sum softmax cumsum argmax squeeze sort", s, 0),
        randn(),
    ),
    "sorting": (
        lambda y, i: [y.sort(1), i.sort(stable=True, descending=True), y.topk(2, largest=False)],
        *(Y, INTEGERS),
    ),
    "order_statistics": (
        lambda y, i, s: [
            *(i.cummax(1), s.cummin(0), y.logcumsumexp(1), y.median(1), i.median(), s.median()),
            *(i.unique(return_inverse=True, return_counts=True), (i > 0).unique(dim=1)),
            *(
                torch.searchsorted(i.sort()[0], i, right=True),
                torch.searchsorted(y[0, 0].sort()[0], y),
            ),
            *(y.repeat_interleave(i[0] % 3, 2), torch.isin(i, i[2]), F.pdist(y[0])),
        ],
        *(Y, INTEGERS, SPECIAL),
    ),
    "views": (
        lambda y: [
            *(
                y.permute(2, 0, 1).reshape(-1, 2),
                y[:, 1:, ::2],
                y[-1, :, -2],
                y[:, 5:],
                y.flip(0, 2),
            ),
            *(y[:, None].expand(-1, 4, -1, -1), y.repeat(2, 1, 2, 1), y.roll(2, -1), y.unbind(1)),
            *(
                y.split(2, -1),
                y.diagonal(1, 1, 2),
                y.diagonal(-1, 2, 0),
                y.unfold(2, 3, 2),
                y.tril(),
            ),
            *(torch.stack([y, -y], 2), y.as_strided((3, 2), (7, 2), 1), y[:1].squeeze(), y.triu(1)),
        ],
        Y,
    ),
    "pads": (
        lambda x: [
            F.pad(x, (2, -1, 0, 3), value=1.5),
            *(F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        ],
        IMAGE,
    ),
    "sources": (
        lambda x: [
            *(
                torch.arange(2, 11, 3),
                torch.arange(0, 1, 0.3),
                torch.linspace(0, 1, 5),
                torch.eye(3),
            ),
            *(
                torch.full((2, 2), 7),
                torch.ones_like(x),
                x.new_zeros(4),
                torch.tensor([1.0, 2.0]) + 1,
            ),
        ],
        X,
    ),
    "reading_at_indices": (
        lambda y, i: [
            *(y[:, i], y[:, i, i], y[i % 2, :, -i], y[:, :, i[0]], y.index_select(2, i[1])),
            *(y[0].gather(0, i), F.embedding(i, y[1]), F.one_hot(i, 4), y[y > 0], y[:, y[0] > 0]),
            *(i.nonzero(), y.masked_select(y[0] < 0), torch.bucketize(y, torch.arange(-1.0, 2))),
        ],
        *(Y, ROWS),
    ),
    "writing_at_indices": (
        lambda x, i: [
            *(copy_and_assign(x, 1, 9), copy_and_assign(x, (..., slice(1, None, 3)), x[:, :2])),
            *(copy_and_assign(x, slice(-2, None), x[0]), copy_and_assign(x, x > 0, 0.5)),
            *(
                copy_and_assign(x, (slice(None), i[0, :3]), x[:, 2:]),
                x.index_put((i, i), x[:2], True),
            ),
            *(x.scatter(0, i[:1], -x), x.scatter(1, i, 3.0), x.scatter_add(0, i, x)),
            *(x.index_add(0, i[0, :3], x), x.masked_scatter(x > 0, -x), x.masked_fill(x < 0, 2)),
            x.diagonal_scatter(x[0, :3], 1),
            *(
                x.scatter_reduce(0, i, x * 2, reduction, include_self=keeps)
                for reduction in ("sum", "prod", "mean", "amax", "amin")
                for keeps in (True, False)
            ),
        ],
        *(X, ROWS),
    ),
    "bags": (
        lambda x, i, starts: [
            F.embedding_bag(i.flatten(), x, starts, mode=mode, padding_idx=padding)
            for mode, padding in (("sum", None), ("mean", 1), ("max", None))
        ],
        *(X, ROWS, torch.tensor([0, 3, 3, 8])),
    ),
    "products": (
        lambda x, y: [
            *(
                y @ x.T,
                x @ x[0],
                F.linear(y, x, x[:, 0]),
                torch.bmm(y, y.mT),
                torch.cdist(y, y * 2, 1),
            ),
            *(torch.addmm(x[:, 0], x, x.T, beta=2, alpha=3), torch.einsum("bij,kj->bik", y, x)),
        ],
        *(X, Y),
    ),
    "attention": (
        lambda q, k: (
            [
                F.scaled_dot_product_attention(q, k, -k, **options)
                for options in (
                    {},
                    {"is_causal": True, "scale": 0.3},
                    {"attn_mask": q[:, :1, :, :6] > 0.8},
                    {"attn_mask": q[0, 0, :, :6]},
                )
            ]
            + [
                F.scaled_dot_product_attention(q, k[:, :2], k[:, 2:], enable_gqa=True),
                F.scaled_dot_product_attention(q[0, 0], k[0, 0], k[1, 0]),
            ]
        ),
        *(randn(2, 4, 5, 8), randn(2, 4, 6, 8)),
    ),
    "convolutions": (
        lambda x, v, s, w: [
            *(
                F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2)),
                F.conv2d(x, w[:, :2], dilation=2, groups=2),
            ),
            *(F.conv2d(x[0], w, padding="same"), F.conv1d(s, w[..., 0], stride=2)),
            *(
                F.conv3d(v, w[:, :, None].unflatten(1, (2, 2))[:, :, :, 0]),
                F.unfold(x, 3, padding=1),
            ),
            F.conv_transpose2d(x, w, w[0, :, 0, 0], stride=2, padding=1, output_padding=(1, 0)),
            F.conv_transpose1d(s, w[..., 0], stride=3, groups=2),
            F.fold(s[..., :6], (3, 4), 2),
        ],
        *(IMAGE, VOLUME, SIGNAL, randn(4, 4, 3, 2)),
    ),
    "pools": (
        lambda x, v, s: [
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x[0], 2, ceil_mode=True, return_indices=True)),
            *(F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, divisor_override=3)),
            *(F.max_pool3d(v, 2, return_indices=True), F.avg_pool3d(v, 2), F.max_pool1d(s, 3)),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 7), (4, 10))),
            *(F.adaptive_max_pool2d(x, (2, 3)), F.adaptive_avg_pool3d(v, 3), F.avg_pool1d(s, 2)),
        ],
        *(IMAGE, VOLUME, SIGNAL),
    ),
    "resampling": (
        lambda x, v, s: [
            *interpolate_modes(x, "nearest nearest-exact bilinear bicubic", scale_factor=(2, 0.7)),
            *interpolate_modes(x, "nearest nearest-exact bilinear area", size=(14, 5)),
            *interpolate_modes(x, "bilinear bicubic", size=(13, 4), align_corners=True),
            *interpolate_modes(x, "bilinear bicubic", size=(4, 3), antialias=True),
            *interpolate_modes(v, "nearest trilinear", scale_factor=1.5),
            *interpolate_modes(s, "nearest linear", size=17),
            F.grid_sample(x, x[..., :2], padding_mode="border", align_corners=False),
            F.pixel_shuffle(x, 2),
        ],
        *(IMAGE, VOLUME, SIGNAL),
    ),
    "normalisations": (
        lambda x, w: [
            *(
                F.layer_norm(x, (9, 7)),
                F.layer_norm(x, (7,), x[0, 0, 0], x[0, 0, 1]),
                F.normalize(x),
            ),
            *(F.group_norm(x, 2, w, -w), F.instance_norm(x, weight=w), F.rms_norm(x, (7,))),
            *(F.batch_norm(x, w, w.exp(), -w, w), F.batch_norm(x, None, None, training=True)),
        ],
        *(IMAGE, randn(4)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_match_eager_pytorch(name):
    function, *inputs = CASES[name]
    check_program(function, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_float_dtypes_are_preserved(dtype):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.LayerNorm(8), nn.Softmax(-1)).to(dtype)
    error = 4 * torch.finfo(dtype).eps
    check_program(layers, [Y.to(dtype)], error=error)
    check_program(
        lambda x: [x * 1e-3 + 1, x == 0.1, x.sum(0), x.float()],
        [X.round(decimals=1).to(dtype)],
        error=error,
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_recurrent_layers(kind, options):
    torch.manual_seed(0)
    check_program(kind(5, 6, **options), [Y])
