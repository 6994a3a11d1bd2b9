"""TorchScript files, through `tvmc` and `tensmith.compile`."""

import re

import pytest
import tensmith

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.jit._script import script  # noqa: E402
from torch.jit._trace import trace  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout()
        )
        self.head = nn.Linear(4, 5)

    def forward(self, image, offset):
        pooled = self.features(image).mean((2, 3))
        return self.head(pooled.view(pooled.size(0), -1)) - offset, pooled


class Difference(nn.Module):
    def forward(self, a, b):
        return torch.relu(a - b)


def make_inputs(batch):
    return randn(batch, 3, 8, 8), randn(batch, 5)


def test_traced_model_assigns_input_names_in_order(tvmc):
    network = Network().eval()
    trace(network, make_inputs(2)).save("model.pth")
    shapes = "input0:[2,3,8,8] conv2d:[2,5]"
    assert tvmc("compile", "model.pth", "--input-shapes", shapes) == (0, "", "")
    model = tensmith.load("module.tar")
    assert [spec[::2] for spec in model.inputs] == [("input0", (2, 3, 8, 8)), ("conv2d", (2, 5))]
    assert_same(model(*make_inputs(2)), network(*make_inputs(2)))


def test_scripted_model_keeps_dynamic_batch(tvmc):
    network = Network()
    script(network).save("model.bin")
    flags = ["--model-format", "pytorch", "--input-shapes", "image:[-1,3,8,8] offset:[-1,5]"]
    assert tvmc("compile", "model.bin", *flags) == (0, "", "")
    for batch in (1, 2, 7):
        assert_same(
            tensmith.load("module.tar")(*make_inputs(batch)), network.eval()(*make_inputs(batch))
        )


def test_declared_input_names_match_in_any_order(directory):
    script(Difference()).save("model.zip")
    model = tensmith.compile("model.zip", shapes={"b": [1], "a": [3]})
    assert model(a=[1, 2, 3], b=[2]).tolist() == [0, 0, 1]


def test_traced_model_preserves_integer_input_dtype(directory):
    network, tokens = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)), torch.tensor([[8, 0, 3]])
    trace(network.eval(), tokens).save("model.pt")
    assert_same(tensmith.compile("model.pt", shapes={"ids": [1, 3]})(tokens), network(tokens))


@pytest.mark.parametrize(
    "shapes, cause",
    [
        ([], "--input-shapes.*image, offset"),
        (["--input-shapes", "x:[1,7,8,8] y:[1,5]"], r"float32\[1, 7, 8, 8\]"),
        (["--input-shapes", "x:[2,-1,8,8] y:[2,5]"], "only one size of axis 1 of 'x'"),
    ],
)
def test_missing_or_invalid_shapes_are_reported(tvmc, shapes, cause):
    trace(Network().eval(), make_inputs(2)).save("model.pth")
    status, _, stderr = tvmc("compile", "model.pth", *shapes)
    assert status == 4
    assert re.search(f"^Error: .*{cause}", stderr, re.MULTILINE)


def test_state_dict_file_is_rejected(tvmc):
    torch.save(Network().state_dict(), "weights.pth")
    status, _, stderr = tvmc("compile", "weights.pth")
    assert status == 4
    assert re.fullmatch(r"Error: .*torch\.save.*torch\.export\.save.*\n", stderr)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total.add_(x)
        return {"doubled": self.total * 2, "positive": x.relu()}


def test_scripted_model_preserves_output_names_and_state(directory):
    script(Accumulator()).save("model.pt")
    session, network = tensmith.compile("model.pt", shapes={"row": [3]}).session(), Accumulator()
    assert [spec.name for spec in session.outputs] == ["doubled", "positive"]
    for row in randn(2, 3):
        assert_same(session(row=row), network(row))
