"""The torch.compile backend."""

import re
from importlib.metadata import EntryPoint

import numpy as np
import pytest

from support import ROOT

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, randn  # noqa: E402
from tensmith.pytorch import backend  # noqa: E402
from tensmith.pytorch.reports import FallbackReason, collect_reports  # noqa: E402
from torch import nn  # noqa: E402

X = randn(4, 6)


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The models that the test has compiled so far."""
    torch.compiler.reset()
    torch.manual_seed(0)
    built, compile_with_report = [], backend.compile_with_report

    def record_compilation(*arguments, **options):
        result = compile_with_report(*arguments, **options)
        built.append(result.model)
        return result

    monkeypatch.setattr(backend, "compile_with_report", record_compilation)
    with torch.no_grad(), collect_reports() as reports:
        yield built
    reasons = {fallback.reason for report in reports for fallback in report.fallbacks}
    assert reasons <= {FallbackReason.GRADIENTS}


def compile_with_backend(model, **options):
    return torch.compile(model, backend=backend.compile_graph, **options)


def test_entry_point_resolves_to_backend():
    project = (ROOT / "pyproject.toml").read_text()
    target = re.search(r'torch_dynamo_backends\]\ntensmith = "(.*)"', project)[1]
    assert EntryPoint("tensmith", target, "torch_dynamo_backends").load() is backend.compile_graph


def test_weights_are_packed_and_sizes_stay_dynamic(builds):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    compiled_layer = compile_with_backend(layer, dynamic=True)
    for shape in (3, 5, 16), (4, 9, 16), (2, 33, 16):
        assert_same(compiled_layer(randn(*shape)), layer(randn(*shape)))
    assert [len(model.inputs) for model in builds] == [1]


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_operators(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=norm_first)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])

    def forward(x):
        attend = layer.self_attn
        return (
            layer(x, src_key_padding_mask=padding),
            attend(x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool()),
            attend(x, x, x, padding, average_attn_weights=False),
        )

    layer.eval()
    assert_same(compile_with_backend(forward)(randn(2, 5, 8)), forward(randn(2, 5, 8)))


def test_cnn_in_inference_mode(builds):
    with torch.inference_mode():
        network = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
        )
        image = randn(2, 3, 9, 9).contiguous(memory_format=torch.channels_last)
        actual, expected = compile_with_backend(network.eval())(image), network(image)
    assert_same(actual, expected)
    assert actual.stride() == expected.stride()
    assert len(builds[0].inputs) == 1


def test_varying_scalar_becomes_input(builds):
    def forward(x, count, scale):
        return x.repeat(count, 1) * scale + torch.tensor([1.0] * 6), count + x.shape[0]

    for numbers in (2, 0.5), (3, 1.5), (5, -4.0):
        assert_same(compile_with_backend(forward, dynamic=True)(X, *numbers), forward(X, *numbers))
    assert len(builds) == 1


CHANGES = {
    "in_place": lambda layer: layer.weight.mul_(2),
    "through_data": lambda layer: layer.weight.data.add_(1),
    "new_data": lambda layer: setattr(layer.weight, "data", randn(3, 6)),
    "new_parameter": lambda layer: setattr(layer, "weight", nn.Parameter(randn(3, 6))),
    "state_dict": lambda layer: layer.load_state_dict(nn.Linear(6, 3).state_dict()),
    "through_numpy": lambda layer: layer.weight.detach().numpy().fill(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_modified_parameter_invalidates_cache(change):
    layer = nn.Linear(6, 3)
    compiled_layer = compile_with_backend(layer)
    compiled_layer(X)
    compiled_layer(X)
    CHANGES[change](layer)
    assert_same(compiled_layer(X), layer(X))


@pytest.mark.parametrize("create_view", [torch.Tensor.numpy, np.from_dlpack, "from_numpy"])
def test_previously_shared_memory_is_tracked(create_view):
    layer = nn.Linear(6, 3)
    if create_view == "from_numpy":
        array = np.zeros((3, 6), np.float32)
        layer.weight = nn.Parameter(torch.from_numpy(array))
    else:
        array = create_view(layer.weight.detach())
    compiled_layer = compile_with_backend(layer)
    compiled_layer(X)
    compiled_layer(X)
    array += 1
    assert_same(compiled_layer(X), layer(X))


def test_frequently_modified_parameter_stops_recompilation(builds):
    layer = nn.Linear(6, 3)
    compiled_layer = compile_with_backend(layer)
    for _ in range(8):
        layer.bias.add_(1)
        assert_same(compiled_layer(X), layer(X))
    assert [len(model.inputs) for model in builds] == [1, 1, 1, 2]


def test_module_instances_keep_separate_weights(builds):
    layers = [nn.Linear(6, 3), nn.Linear(6, 3)]
    for layer in layers * 2:
        assert_same(compile_with_backend(layer)(X), layer(X))
    assert len(builds) == 2


def test_mutation_and_aliasing_match_eager():
    def forward(x):
        y = x.add_(1) * 2
        return y, y[1:, ::2], x.T, (x.T + 1).split(2)

    actual_input, expected_input = X.clone(), X.clone()
    actual, expected = compile_with_backend(forward)(actual_input), forward(expected_input)
    for x, outputs in (actual_input, actual), (expected_input, expected):
        outputs[0].neg_()
        x.mul_(3)
    assert_same((actual_input, actual), (expected_input, expected))
    assert actual[3][1].stride() == expected[3][1].stride()


def test_training_falls_back_with_correct_gradients(builds):
    layer = nn.Linear(6, 3)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="no_grad"):
            actual = torch.autograd.grad(
                compile_with_backend(layer)(X).square().sum(), layer.weight
            )
        assert_same(actual, torch.autograd.grad(layer(X).square().sum(), layer.weight))
    assert not builds


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "reduce-overhead"},
        {"mode": "max-autotune", "fullgraph": True, "dynamic": True},
        {"options": {"triton.cudagraphs": True, "max-autotune": True, "threads": 1}},
    ],
)
def test_inductor_modes_and_options_are_accepted(settings, builds):
    assert_same(compile_with_backend(lambda x: x * x.sigmoid(), **settings)(X), X * X.sigmoid())
    assert len(builds) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"speed": 3}}, "speed"),
        ({"options": {"precision": "float7"}}, "float7"),
        ({"options": {"target": "abacus"}}, "abacus"),
        ({"mode": "fastest"}, "fastest"),
    ],
)
def test_invalid_settings_raise_instead_of_falling_back(settings, message):
    with pytest.raises(Exception, match=message):
        compile_with_backend(lambda x: x + 1, **settings)(X)
