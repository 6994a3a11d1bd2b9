"""An exported program gives eager PyTorch's result or an error, for every size and value."""

import itertools
import math

import pytest
import tensmith

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, check_program, export_program, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402
from torch.nn import functional as F  # noqa: E402

BOTH_AXES = ({0: Dim.AUTO, 1: Dim.AUTO},)
CONDITIONS = {
    "parity": lambda rows, columns: rows % 2 == 0,
    "ratio": lambda rows, columns: rows / columns > 1.5,
    "rounding": lambda rows, columns: math.ceil(rows / 3) + round(columns * 0.3) == 4,
    "root": lambda rows, columns: rows**0.5 <= torch.sym_max(columns // 2, 3),
    "bits": lambda rows, columns: (rows & 6) == 0,
    "negative_divisor": lambda rows, columns: rows // (columns - 20) == -1,
}


def compile_from_file(program, directory):
    torch.export.save(program, directory / "model.pt2")
    return tensmith.compile(directory / "model.pt2")


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_saved_program_accepts_only_traced_branch_sizes(condition, tmp_path):
    def forward(x):
        return x * 2 if condition(*x.shape) else x + 1

    model = compile_from_file(export_program(forward, randn(8, 3), dynamic=BOTH_AXES), tmp_path)
    for shape in itertools.product(range(2, 19), range(2, 9)):
        x = torch.full(shape, 10.0)
        if condition(*shape) == condition(8, 3):
            assert_same(model(x), forward(x))
        else:
            with pytest.raises(ValueError, match="exported for"):
                model(x)


@pytest.mark.parametrize("strict", [False, True])
def test_guards_resolve_nested_and_keyword_arguments(strict, tmp_path):
    class Network(nn.Module):
        def forward(self, batch, *, mask):
            x = batch["images"][0]
            return x * 2 if x.shape[0] / mask.shape[0] > 1.5 else x + mask.sum()

    program = torch.export.export(
        Network(),
        ({"images": [randn(8)]},),
        {"mask": randn(3)},
        dynamic_shapes={"batch": {"images": [{0: Dim.AUTO}]}, "mask": {0: Dim.AUTO}},
        strict=strict,
    )
    for model in tensmith.compile(program), compile_from_file(program, tmp_path):
        assert_same(model(randn(7), randn(4)), randn(7) * 2)
        with pytest.raises(ValueError, match="exported for"):
            model(randn(6), randn(4))


@pytest.mark.parametrize(
    "code", ["math.gamma(L['inputs'][0].size()[0]) > 2", "L['y'].size()[0] > 2"]
)
def test_unsupported_guard_is_rejected(code):
    program = export_program(torch.neg, randn(4), dynamic=({0: Dim.AUTO},))
    program._guards_code = [code]
    with pytest.raises(NotImplementedError, match="cannot check"):
        tensmith.compile(program)


def test_named_batch_dimension_accepts_size_one(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    program = export_program(layer, randn(2, 5, 8), dynamic=({0: Dim("batch"), 1: Dim.AUTO},))
    model = compile_from_file(program, tmp_path)
    for x in randn(1, 1, 8), randn(1, 4, 8), randn(3, 7, 8):
        assert_same(model(x), layer(x))


def test_assertions_on_data_are_checked(tmp_path):
    def require_positive(x):
        torch._assert_async(x[1] > 0)
        return x * 2

    def forward(x):
        torch._assert_async(x[0] > 0)
        torch._assert_async(x[2] > 0, "third")
        return torch.cond(x[3] > 0, require_positive, torch.cos, (x,))

    program = export_program(forward, torch.ones(4))
    for model in tensmith.compile(program), compile_from_file(program, tmp_path):
        for values in [1.0, 1, 1, 1], [1.0, -1, 1, -1]:
            assert_same(model(values), forward(torch.tensor(values)))
        for index, message in (0, "assertion"), (1, "assertion"), (2, "third"):
            with pytest.raises(ValueError, match=message):
                model(1 - 2 * torch.eye(4)[index])


def test_integer_input_enforces_lower_bound():
    def forward(x, count):
        return x * count if count >= 2 else x

    model = check_program(forward, [randn(3), 4], [randn(3), 2], dynamic=(None, Dim.DYNAMIC))
    for count in 1, 0, -3:
        with pytest.raises(ValueError, match="exported for"):
            model(randn(3), count)


def test_size_division_by_zero_raises():
    model = check_program(
        lambda x: x + 12 // (x.shape[0] - 1), [randn(4)], dynamic=({0: Dim.AUTO},)
    )
    with pytest.raises(ValueError, match=r"by zero|exported for"):
        model(randn(1))


SQUEEZES = {
    "all": lambda x: x.squeeze(),
    "dim": lambda x: x.squeeze(0),
    "dims": lambda x: x.squeeze((0, 1)),
    "in_place": lambda x: x.clone().squeeze_(),
    "copy": torch.squeeze_copy,
}


@pytest.mark.parametrize("squeeze", SQUEEZES.values(), ids=SQUEEZES)
def test_squeeze_rejects_dynamic_size_of_one(squeeze):
    def forward(x):
        return squeeze(x).softmax(0)

    inputs = [[randn(batch, 1, 4)] for batch in (3, 2, 0)]
    model = check_program(forward, *inputs, dynamic=({0: Dim("batch")},))
    with pytest.raises(ValueError, match="squeeze would then remove axis 0"):
        model(randn(1, 1, 4))


def test_squeeze_of_other_axes_accepts_batch_of_one():
    check_program(
        lambda x: x.squeeze(1), [randn(3, 1, 4)], [randn(1, 1, 4)], dynamic=({0: Dim.AUTO},)
    )
    program = export_program(lambda x: x.squeeze(), randn(3, 4), dynamic=({0: Dim.AUTO},))
    with pytest.raises(ValueError, match="exported for a result of rank 2"):
        tensmith.compile(program, shapes={"inputs_0": [1, 4]})


def test_sizes_of_one_in_broadcasts_and_interpolation():
    def forward(x, y):
        resized = F.interpolate(x[None, None], y.shape, mode="bilinear", align_corners=True)
        return resized + y, x[:, :1] * x, x.mean(0, keepdim=True).expand_as(x)

    shapes = [((4, 5), (6, 7)), ((1, 5), (3, 1)), ((3, 1), (1, 1))]
    check_program(forward, *([randn(*x), randn(*y)] for x, y in shapes), dynamic=BOTH_AXES * 2)


def test_as_strided_inputs_require_exported_layout(tmp_path):
    def forward(x, y, z):
        return x.detach().as_strided((2, 2), (2, 1), 1), (y * 2).as_strided((3,), (2,)), z + 1

    inputs = [randn(3, 3), randn(3, 3) + 1, randn(3, 3) + 2]
    check_program(forward, inputs).save(tmp_path / "model.so")
    model = tensmith.load(tmp_path / "model.so")
    x, transposed, shifted = inputs[0], randn(3, 3).T, randn(4, 3)[1:]
    assert_same(model(x, shifted, transposed), forward(x, shifted, transposed))
    for arguments in (transposed, x, x), (x, transposed.numpy(), x):
        with pytest.raises(ValueError, match="must be contiguous"):
            model(*arguments)
    for call in model, model.session():
        with pytest.raises(ValueError, match="storage offset of 0, got 3"):
            call(shifted, x, x)
