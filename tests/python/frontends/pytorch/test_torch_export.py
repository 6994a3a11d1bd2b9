"""torch.export programs and .pt2 files: sizes, control flow and errors."""

import collections
import dataclasses
import sys

import numpy as np
import pytest
import tensmith
from support.commands import TVMC, run_command

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, check_program, export_program, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

AUTO = Dim.AUTO


def test_importing_cli_does_not_import_torch():
    run_command(sys.executable, "-c", "import sys, tensmith.cli; assert 'torch' not in sys.modules")


def test_transformer_layer_with_dynamic_batch_and_length():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)
    inputs = [[randn(batch, length, 16)] for batch, length in ((2, 5), (1, 1), (3, 21))]
    model = check_program(layer, *inputs, dynamic=({0: AUTO, 1: AUTO},))
    assert model.inputs[0].shape == model.outputs[0].shape == ("src[0]", "src[1]", 16)


def test_cnn_with_dynamic_image_size():
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    network(randn(4, 3, 16, 16))
    check_program(
        network,
        [randn(2, 3, 20, 24)],
        [randn(1, 3, 37, 18)],
        dynamic=({0: AUTO, 2: AUTO, 3: AUTO},),
    )


def test_arithmetic_on_sizes():
    def forward(x):
        n = x.shape[0]
        return [
            *(x[: n // 2], x[1:] - x[:-1], torch.arange(n) % 3, x / n**0.5, x.new_ones(n * 2 + 1)),
            *(F.pad(x, (0, 0, 0, -n % 4)), x.reshape(-1)[n:], torch.ones(n, n).tril(), n + 1),
        ]

    check_program(forward, *([randn(n, 3)] for n in (9, 6, 23)), dynamic=({0: AUTO},))


def test_derived_dimensions_and_bounds_are_checked():
    n = Dim("n", min=3, max=8)
    model = check_program(
        lambda x, y: x.view(-1, 2).sum(1) + y[1:],
        *([randn(2 * size), randn(size + 1)] for size in (4, 3, 8)),
        dynamic=({0: 2 * n}, {0: n + 1}),
    )
    for sizes in (8, 6), (7, 4), (18, 10), (4, 3):
        with pytest.raises(ValueError, match="exported"):
            model(*map(randn, sizes))


def test_sizes_violating_traced_guards_are_rejected():
    def forward(x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    model = check_program(forward, [randn(4)], [randn(10)], dynamic=({0: AUTO},))
    with pytest.raises(ValueError, match=r"exported for .* % 2\) == 0"):
        model(randn(5))


def test_shapes_option_specializes_dimensions():
    program = export_program(nn.Linear(3, 2), randn(4, 3), dynamic=({0: AUTO},))
    assert tensmith.compile(program, shapes={"input": [7, 3]}).outputs[0].shape == (7, 2)
    with pytest.raises(ValueError, match='inputs are "input"'):
        tensmith.compile(program, shapes={"x": [7, 3]})
    with pytest.raises(ValueError, match="equal to 3"):
        tensmith.compile(program, shapes={"input": [7, 4]})


def test_integer_inputs_and_item_calls():
    def forward(x, count, stop):
        end = stop.item()
        torch._check(end >= 0)
        torch._check(end <= x.shape[0])
        return x[:end], x.repeat(count)

    sets = [[randn(6), count, torch.tensor(stop)] for count, stop in ((3, 2), (2, 6), (5, 0))]
    model = check_program(forward, *sets, dynamic=(None, Dim.DYNAMIC, None))
    with pytest.raises(ValueError, match="assertion"):
        model(randn(6), 2, torch.tensor(7))


def test_cond_with_weights_and_dynamic_sizes():
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)

        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self.linear(x).relu(), lambda x: x.cos(), (x,))

    sets = [[sign * randn(n, 3).abs()] for n, sign in ((4, 1), (4, -1), (9, 1), (2, -1))]
    check_program(Gate(), *sets, dynamic=({0: AUTO},))


def test_loops():
    from torch._higher_order_ops import map, scan

    def forward(x):
        start = (torch.tensor(0), x)
        halved = torch.while_loop(lambda i, y: y.norm() > 1, lambda i, y: (i + 1, y / 2), start)
        running = scan(lambda total, row: (total + row, total * row), torch.zeros(3), x)
        return halved, running, map(lambda row, first: row * first, x, x[0].clone())

    check_program(forward, [randn(4, 3) * 9], [randn(4, 3) / 100])


@pytest.mark.parametrize("index", [-1, 4])
def test_embedding_rejects_out_of_range_index(index):
    model = tensmith.compile(export_program(nn.Embedding(4, 2), torch.tensor([0, 1])))
    with pytest.raises((IndexError, ValueError), match="out of range"):
        model(torch.tensor([0, index]))


def test_error_lists_unsupported_operators_with_nodes():
    def forward(x):
        return x.lgamma().lgamma(), torch.cond(x.sum() > 0, torch.digamma, torch.cos, (x,))

    with pytest.raises(NotImplementedError) as error:
        tensmith.compile(export_program(forward, randn(3)))
    assert 'aten.lgamma.default: "lgamma", "lgamma_1"' in str(error.value)
    assert 'aten.digamma.default: "digamma"' in str(error.value)


@dataclasses.dataclass
class Detection:
    boxes: torch.Tensor
    masks: torch.Tensor | None
    extras: dict


torch.export.register_dataclass(Detection, serialized_type_name="test_torch_export.Detection")
Pair = collections.namedtuple("Pair", "mean deviation")


@pytest.mark.parametrize(
    ("function", "expected_names"),
    [
        (lambda x: (x + 1, None, [x + 2, x + 3]), ["output_0", "output_1", "output_2"]),
        (
            lambda x: (x + 1, Pair(x + 2, x + 3), {"layers": [x + 4, None, x], "output_0": x + 5}),
            ["output_0", "mean", "deviation", "layers.0", "layers.2", "2.output_0"],
        ),
        (lambda x: [{"boxes": x + 1}, {"boxes": x + 2}], ["0.boxes", "1.boxes"]),
        (
            lambda x: Detection(x + 1, None, {"a.b": x, "a": {"b": x + 2}}),
            ["boxes", "extras.a.b", "extras.a.b_1"],
        ),
    ],
)
def test_output_names_are_preserved(function, expected_names):
    model = tensmith.compile(export_program(function, randn(3)))
    assert [spec.name for spec in model.outputs] == expected_names
    expected = [y for y in pytree.tree_leaves(function(randn(3))) if y is not None]
    assert_same(model(randn(3)), expected)


def test_tvmc_compiles_pt2_file(tmp_path):
    network, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), randn(5, 3)
    torch.export.save(
        export_program(network, randn(2, 3), dynamic=({0: AUTO},)), tmp_path / "model.pt2"
    )
    run_command(*TVMC, "compile", tmp_path / "model.pt2", "-o", tmp_path / "model.so")
    assert_same(tensmith.load(tmp_path / "model.so")(np.asarray(x)), network(x))


def test_invalid_program_file_is_rejected(tmp_path):
    (tmp_path / "text.pt2").write_text("not a model")
    with pytest.raises(ValueError, match=r"torch\.export\.save"):
        tensmith.compile(tmp_path / "text.pt2")
    with pytest.raises(FileNotFoundError):
        tensmith.compile(tmp_path / "missing.pt2")
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        tensmith.compile(nn.ReLU())
