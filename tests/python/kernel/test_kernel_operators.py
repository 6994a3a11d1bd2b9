"""Kernels as the operators of ONNX and PyTorch models."""

import numpy as np
import onnx
import pytest
import tensmith
from support.kernel_examples import list_launched_kernels, sample_normal, softmax, tiled_matmul
from support.reference import assert_close
from tensmith import kernel as tk


def parse_custom_model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "mine": 1]> m {text}')


@pytest.fixture
def register():
    names = []
    yield lambda name, kernel: names.append(name) or tk.register(name, kernel)
    for name in names:
        tk.unregister(name)


def compute_snake(x, shift=None, *, frequency=1.0):
    def compute_element(*i):
        value = x[i] if shift is None else x[i] + shift[i[-1]]
        return value + tk.sin(frequency * value) ** 2 / frequency

    return tk.compute(x.shape, compute_element)


def test_node_fuses_into_producer_matmul(register):
    register("mine::Snake", compute_snake)
    model = parse_custom_model("""(float[n, 16] x, float[16, 24] w) => (float[n, 24] y) {
        p = MatMul(x, w)
        s = mine.Snake <frequency = 2.0> (p)
        y = Relu(s) }""")
    x, w = sample_normal(7, 16), sample_normal(16, 24) / 4
    compiled = tensmith.compile(model, values={"w": w})
    p = x.astype(np.float64) @ w
    assert_close(compiled(x), np.maximum(p + np.sin(2 * p) ** 2 / 2, 0))
    assert len(list_launched_kernels(compiled, x)) == 1


def test_scheduled_kernel_fuses_adjacent_operators(register):
    def sum_rows(x):
        y = tk.compute(x.shape[0], lambda i: tk.sum(x.shape[1], lambda k: x[i, k]))
        s = y.schedule()
        s.parallel("i")
        s.vectorize(s.split("k", 16)[1])
        return y

    register("mine::RowSums", sum_rows)
    compiled = tensmith.compile(
        parse_custom_model("""(float[n, m] x) => (float[n] y) {
        e = Exp(x)
        s = mine.RowSums(e)
        y = Log(s) }""")
    )
    x = sample_normal(5, 37)
    assert_close(compiled(x), np.logaddexp.reduce(x.astype(np.float64), axis=1))
    assert list_launched_kernels(compiled, x) == ["exp_nest_log_0"]


def test_attributes_optional_inputs_and_multiple_outputs(register):
    def reduce_windows(x, gain, shift, *, widths, mode):
        assert (gain, widths, mode) == (None, [2, 3], "max")
        return [
            tk.compute(
                x.shape[0] // w, lambda i, w=w: tk.reduce(mode, w, lambda k: x[i * w + k]) + shift
            )
            for w in widths
        ]

    register("mine::Windows", reduce_windows)
    model = parse_custom_model("""(float[n] x, float shift) => (float[?] a, float[?] b) {
        a, b = mine.Windows <widths = [2, 3], mode = "max"> (x, , shift) }""")
    pairs, triples = tensmith.compile(model)(np.float32([1, 5, 2, 0, 3, 4, 9]), 10)
    assert (pairs.tolist(), triples.tolist()) == ([15, 12, 14], [15, 14])


def test_scheduled_kernel_inside_loop(register):
    register("mine::Product", tiled_matmul)
    model = parse_custom_model("""(float[n, 5] x, float[5, 5] w, int64 count) => (float[n, 5] y) {
        y = Loop(count, , x) <body =
            g (int64 i, bool go, float[n, 5] h) => (bool on, float[n, 5] z) {
            on = Identity(go)
            z = mine.Product(h, w) }> }""")
    x, w = sample_normal(7, 5), sample_normal(5, 5)
    assert_close(tensmith.compile(model)(x, w, 3), x.astype(np.float64) @ w @ w @ w)


def test_errors_identify_node(register):
    register("mine::Snake", compute_snake)
    for node, error, message in [
        ("mine.Snake <pitch = 1> (x)", TypeError, "Snake.*unexpected keyword argument 'pitch'"),
        ("mine.Snake (x, x)", ValueError, r"Snake.*shift has type float32\[2, 3\]: expected 2"),
        ("mine.Snake (x, b)", ValueError, "Snake.*reaches 2, which is out of range .* shift"),
    ]:
        with pytest.raises(error, match=message):
            tensmith.compile(
                parse_custom_model(f"(float[2, 3] x, float[2] b) => (y) {{ y = {node} }}")
            )


def test_duplicate_registration_is_rejected(register):
    register("mine::Snake", compute_snake)
    with pytest.raises(
        ValueError, match=r"twice.*test_kernel_operators.py:\d+.*kernel_examples.py"
    ):
        tk.register("mine::Snake", softmax)
    with pytest.raises(ValueError, match="namespace::name"):
        tk.register("Snake", compute_snake)
    tk.unregister("mine::Snake")
    with pytest.raises(NotImplementedError, match="Snake"):
        tensmith.compile(parse_custom_model("(float[2] x) => (y) { y = mine.Snake(x) }"))


def test_torch_library_op(register):
    torch = pytest.importorskip("torch")
    kernel = tk.define(compute_snake)

    @torch.library.custom_op("kernel_tests::snake", mutates_args=())
    def apply_snake(x: torch.Tensor, shift: torch.Tensor, frequency: float) -> torch.Tensor:
        return kernel(x, shift, frequency=frequency)

    apply_snake.register_fake(lambda x, shift, frequency: torch.empty_like(x))
    register("kernel_tests::snake", kernel)

    class Network(torch.nn.Module):
        def forward(self, x, shift):
            return apply_snake(x * 2, shift, 3.0).tanh()

    x, shift = torch.from_numpy(sample_normal(4, 6)), torch.from_numpy(sample_normal(6))
    value = x.double() * 2 + shift
    expected = (value + (3 * value).sin() ** 2 / 3).tanh().numpy()
    assert_close(Network()(x, shift).numpy(), expected)
    program = torch.export.export(
        Network(), (x, shift), dynamic_shapes=[{0: torch.export.Dim("n")}, None]
    )
    compiled = tensmith.compile(program)
    assert_close(compiled(x[:3].numpy(), shift.numpy()), expected[:3])
    assert len(list_launched_kernels(compiled, x.numpy(), shift.numpy())) == 1
