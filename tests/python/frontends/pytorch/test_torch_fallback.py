"""Unsupported operators fall back to PyTorch, and the rest of the graph stays compiled."""

import random

import pytest

torch = pytest.importorskip("torch")

from support.torch_reference import randn  # noqa: E402
from tensmith.pytorch import backend  # noqa: E402
from tensmith.pytorch.reports import FallbackReason, collect_reports  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

X = randn(4, 6)


@torch.library.custom_op("fallback_tests::reverse", mutates_args=())
def reverse_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy()[::-1].copy())


@torch.library.custom_op("fallback_tests::add_noise", mutates_args=("x",))
def add_noise(x: torch.Tensor) -> None:
    x.add_(torch.rand(x.shape))


reverse_rows.register_fake(lambda x: x.new_empty(x.shape))


@pytest.fixture(autouse=True)
def reports():
    torch.compiler.reset()
    with torch.no_grad(), collect_reports() as collected:
        yield collected


def compile_function(function, **settings):
    return torch.compile(function, backend=backend.compile_graph, **settings)


def assert_matches_eager(function, *argument_sets, allowed_reason=None, **settings):
    """Returns the report of the last graph."""
    compiled = compile_function(function, fullgraph=True, **settings)
    with collect_reports() as reports:
        for seed, arguments in enumerate(argument_sets):
            torch.manual_seed(seed)
            expected = function(*arguments), torch.rand(1)
            torch.manual_seed(seed)
            actual = compiled(*arguments), torch.rand(1)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    errors = [item for report in reports for item in report.fallbacks if item.reason.is_error]
    assert not [item for item in errors if item.reason is not allowed_reason]
    return reports[-1]


def get_fallbacks(report):
    return {fallback.operator: fallback.reason for fallback in report.fallbacks}


def get_log_lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tensmith"]


def test_single_log_line_lists_fallbacks(caplog):
    def forward(x):
        return torch.special.airy_ai(reverse_rows(x * 2) + 1).tanh()

    report = assert_matches_eager(forward, [X], [X + 1])
    assert report.compiled_operators == ["aten.mul.Tensor", "aten.add.Tensor", "aten.tanh.default"]
    assert get_log_lines(caplog) == [
        "tensmith: 2 of 5 operators fall back to PyTorch: fallback_tests.reverse.default, "
        "aten.special_airy_ai.default (no converter)"
    ]


def test_fully_compiled_graph_logs_nothing(caplog):
    report = assert_matches_eager(lambda x: (x * 2).T[1:], [X])
    assert (report.partition_count, get_log_lines(caplog)) == (1, [])


def test_parallel_fallbacks_share_partitions():
    def forward(x):
        return sum(reverse_rows(x * scale) * scale for scale in range(2, 6))

    assert assert_matches_eager(forward, [X]).partition_count == 2


def test_weight_arithmetic_stays_in_consumer_partition(monkeypatch):
    models, compile_with_report = [], backend.compile_with_report

    def record_model(*arguments, **options):
        models.append((result := compile_with_report(*arguments, **options)).model)
        return result

    monkeypatch.setattr(backend, "compile_with_report", record_model)
    layer = nn.Linear(6, 3)
    assert_matches_eager(lambda x: reverse_rows(x + 1) @ (layer.weight * 2).T, [X])
    assert [(len(model.inputs), len(model.outputs)) for model in models] == [(1, 1), (1, 1)]


def test_sizes_cross_partition_boundaries():
    def forward(x):
        rows = reverse_rows(x.flatten(0, 1) * 2)
        return rows.unflatten(0, x.shape[:2]).sum(1) / x.shape[1], x.shape[0] * 3

    report = assert_matches_eager(forward, [randn(2, 3, 4)], [randn(5, 2, 7)], dynamic=True)
    assert list(get_fallbacks(report)) == ["fallback_tests.reverse.default"]


def rotate_as_complex(x):
    pairs = torch.view_as_complex((x * 2).reshape(4, 3, 2))
    return torch.view_as_real(pairs * torch.polar(x[:, :3].abs(), x[:, 3:])).flatten(1) + 1


TENSOR_TYPE_CASES = {
    "complex": rotate_as_complex,
    "complex_scalar": lambda x: ((x + 1) * 2j).abs() + 1,
    "conjugate": lambda x: torch.complex(x + 1, x).conj().imag * 2,
    "fft": lambda x: torch.fft.fftn((x + 1).T).real.reshape(-1) * 2,
    "meta": lambda x: x + torch.ones(3, device="meta").mul(2).shape[0],
}


@pytest.mark.parametrize("name", TENSOR_TYPE_CASES)
def test_unsupported_tensor_types(name):
    assert assert_matches_eager(TENSOR_TYPE_CASES[name], [X]).compiled_operators


def test_random_operators_consume_seed_in_program_order():
    def forward(x):
        first = torch.bernoulli(x.sigmoid())
        second = torch.rand(4, 6)  # Has no operand that orders it.
        noisy = x * 2
        add_noise(noisy)
        torch.rand(3)  # Advances the generator, although nothing reads it.
        dropped = functional.dropout((x + 1).T, 0.3) + functional.alpha_dropout(x.T, 0.3, True)
        dropped = dropped + torch.bernoulli(x.T, 0.5)
        return first + second * torch.randn_like(x), noisy, dropped, torch.randperm(5) + 1

    report = assert_matches_eager(forward, [X], [X])
    assert get_fallbacks(report)["aten.rand.default"] is FallbackReason.RANDOM
    assert report.partition_count == 2


def test_attention_without_dropout_is_not_random():
    def forward(x):
        return functional.scaled_dot_product_attention(x, x, x)

    assert not assert_matches_eager(forward, [randn(1, 2, 4, 8)]).fallbacks


def test_argument_becomes_symbolic():
    def forward(signal, kernel):
        padding = 1 + signal.shape[-1] % 2
        return functional.conv1d(signal * 2, kernel, stride=2, padding=padding).relu()

    argument_sets = [(randn(1, 2, length), randn(3, 2, 4)) for length in (11, 16, 21)]
    report = assert_matches_eager(forward, *argument_sets)
    assert {"aten.mul.Tensor", "aten.relu.default"} <= set(report.compiled_operators)


def test_align_corners_after_size_change():
    def forward(coarse, valid):
        size = valid.shape[2:]
        return valid + functional.interpolate(coarse, size, mode="bilinear", align_corners=True)

    sizes = [(4, 5), (6, 7), (3, 9)]
    assert_matches_eager(
        forward, *[(randn(1, 2, h, w), randn(1, 2, 2 * h, 2 * w)) for h, w in sizes]
    )


def test_only_node_with_unsupported_arguments_falls_back():
    def forward(x, window):
        kernel = torch.tensor([[[1.0, 2.0]]])
        return functional.conv1d(x[:, None] + 1, kernel, dilation=window.shape[0]) * 2

    report = assert_matches_eager(forward, [X, randn(2)], [X, randn(3)])
    assert [fallback.reason for fallback in report.fallbacks] == [FallbackReason.ARGUMENTS]
    assert report.partition_count == 2


def test_data_dependent_sizes():
    def forward(x):
        positive = reverse_rows(x[x > 0] * 2)
        return positive + positive.shape[0], torch.arange((x > 1).sum().item()) * 2

    assert_matches_eager(forward, [X], [X - 1], [-X.abs()])


def test_branch_containing_fallback():
    def forward(x):
        return torch.cond(x.sum() > 0, lambda y: reverse_rows(y), lambda y: y * 3, [x * 2]) + 1

    report = assert_matches_eager(forward, [X.abs()], [-X.abs()])
    assert report.compiled_operators.count("aten.mul.Tensor") == 2


def test_loop_containing_fallback():
    def forward(x):
        def update_state(count, y):
            return count + 1, reverse_rows(y) * 2

        return torch.while_loop(lambda count, _: count < 3, update_state, (torch.tensor(0), x))

    assert "aten.mul.Tensor" in assert_matches_eager(forward, [X]).compiled_operators


def test_output_is_resizable():
    def forward(x):
        buffer = x.new_zeros(0)
        return torch.cat([x * 2, x], out=buffer) + 1

    torch.testing.assert_close(compile_function(forward)(X), forward(X))


def test_as_strided_indexes_storage():
    def forward(x):
        square = x * x
        return (
            x.as_strided((3, 4), (2, 1), 0).sum(1),
            square[2:].as_strided((2, 3), (2, 1)).sum(1),
            square.as_strided((2, 3), (2, 1), 1).sum(1),
        )

    signal = torch.arange(32.0)
    assert_matches_eager(forward, [signal[:8].clone()], [signal[8:16]], [signal[::4]])


def assert_same_mutation(function, *selectors):
    compiled = compile_function(function)
    for select_arguments in selectors:
        actual, expected = X.clone(), X.clone()
        results = compiled(*select_arguments(actual)), function(*select_arguments(expected))
        torch.testing.assert_close((results[0], actual), (results[1], expected))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_mutated_inputs_with_varying_aliasing(step, dynamic, reports):
    def forward(matrix, rows):
        matrix.add_(10)
        return rows * 2

    selectors = [lambda x: (x, x[2:]), lambda x: (x, x[1:3]), lambda x: (x, x[2:].clone())]
    with torch._dynamo.config.patch(assume_static_by_default=not dynamic):
        assert_same_mutation(forward, *selectors[::step])
    assert dynamic or reports[0].partition_count > 0


def test_mutated_input_aliased_through_numpy():
    def forward(matrix, rows):
        matrix.add_(10)
        return rows * 2

    assert_same_mutation(forward, lambda x: (x, torch.from_numpy(x.numpy()[2:])))


def test_mutated_tensor_subclass(reports):
    from torch.testing._internal.two_tensor import TwoTensor

    def forward(pair, x):
        return pair.mul_(2).b + x.add_(1)

    assert_same_mutation(forward, lambda x: (TwoTensor(X.clone(), X + 1), x))
    assert reports[0].compiled_operators and not reports[0].fallbacks


def test_as_strided_mutation_outside_input():
    def forward(x):
        return x.as_strided((3,), (1,), 0).add_(1) * x[0, 0]

    assert_same_mutation(forward, lambda x: [x[2:].clone()], lambda x: [x[2:]])


def test_eager_exception_types_are_preserved():
    compiled = compile_function(lambda x, index: x.gather(1, index) + 1)
    with pytest.raises(RuntimeError, match="index 6 is out of bounds"):
        compiled(X, torch.tensor([[6]]))
    torch.testing.assert_close(compiled(X, torch.tensor([[5]])), X[:1, 5:] + 1)
    with pytest.raises(torch.linalg.LinAlgError):
        compile_function(lambda x: torch.linalg.cholesky(x * 2) + 1)(-torch.eye(3))


def test_compiler_error_is_logged(monkeypatch, caplog):
    def raise_error(*_arguments, **_options):
        raise RuntimeError("a broken\ninvariant")

    monkeypatch.setattr(backend, "compile_with_report", raise_error)
    reason = FallbackReason.COMPILER_ERROR
    report = assert_matches_eager(lambda x: x.T * 2, [X], [X], allowed_reason=reason)
    assert not report.compiled_operators
    [line] = get_log_lines(caplog)
    assert "aten.mul.Tensor (compiler error: RuntimeError: a broken invariant)" in line


RANDOM_GRAPH_OPERATORS = [
    lambda a, b: a + b,
    lambda a, b: a.tanh() * b,
    lambda a, b: a.T,
    lambda a, b: a.reshape(-1).flip(0).view(b.shape),
    lambda a, b: a[:1].expand_as(b),
    lambda a, b: (a @ b).softmax(1),
    lambda a, b: a / b.shape[0] + torch.arange(b.shape[1]),
    lambda a, b: reverse_rows(a),
    lambda a, b: torch.rand(b.shape),
    lambda a, b: torch.fft.fft(a).real,
]


@pytest.mark.parametrize("seed", range(4))
def test_random_mixtures_of_compiled_and_fallback_operators(seed):
    generator = random.Random(seed)
    steps = [
        (generator.choice(RANDOM_GRAPH_OPERATORS), *generator.choices(range(count)[-3:], k=2))
        for count in range(1, 13)
    ]

    def forward(x):
        values = [x]
        for apply_operator, lhs, rhs in steps:
            values.append(apply_operator(values[lhs], values[rhs]))
        return values[3::3]

    assert_matches_eager(forward, [randn(3, 3)], [randn(5, 5)], dynamic=seed % 2 == 1)
