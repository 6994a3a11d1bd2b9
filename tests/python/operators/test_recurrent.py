"""RNN, GRU and LSTM."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, create_ort_reference
from tensmith.compiler import compile_with_report

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def build_recurrent_model(g, kind, hidden=5, *, optional=(), layout=0, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[kind] * hidden
    state = ["batch", directions, hidden] if layout else [directions, "batch", hidden]
    operands = [
        g.input(["batch", "steps", 3] if layout else ["steps", "batch", 3], name="x"),
        g.random([directions, width, 3]),
        g.random([directions, width, hidden]) / np.float32(hidden),
        g.random([directions, 2 * width]) if "bias" in optional else None,
        g.input(["batch"], np.int32, "lengths") if "lengths" in optional else None,
        g.input(state) if "state" in optional else None,
    ]
    if kind == "LSTM":
        operands.append(g.input(state) if "state" in optional else None)
        operands.append(g.random([directions, 3 * hidden]) if "peepholes" in optional else None)
    count = 3 if kind == "LSTM" else 2
    return g.model(
        *g.node(kind, *operands, outputs=count, hidden_size=hidden, layout=layout, **attributes)
    )


def make_inputs(model, steps, batch):
    inputs = make_random_inputs(model, steps=steps, batch=batch)
    if "lengths" in inputs:
        inputs["lengths"] = np.random.default_rng(0).integers(1, steps + 1, batch, np.int32)
    return inputs


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", GATES)
def test_random_layers(kind, seed):
    g = Graph(seed * 10 + GATES[kind])
    attributes = {"direction": ["forward", "reverse", "bidirectional"][seed % 3]}
    if g.choose([True, False]):
        attributes["clip"] = 0.7
    if kind != "RNN":
        attributes["input_forget" if kind == "LSTM" else "linear_before_reset"] = seed % 2
    optional = [name for name in ("bias", "lengths", "state", "peepholes") if g.rng.random() < 0.7]
    model = build_recurrent_model(g, kind, g.choose([1, 5, 19]), optional=optional, **attributes)
    check_model(
        model, make_inputs(model, 1, 1), make_inputs(model, 6, 4), reference=create_ort_reference
    )


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_layout(kind):
    options = {"optional": ["bias", "state", "lengths"], "direction": "bidirectional"}
    time_first = create_ort_reference(build_recurrent_model(Graph(), kind, **options))

    def compute_expected(inputs):
        swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in inputs.items()}
        all_steps, *last = time_first(swapped)
        return [all_steps.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]

    model = build_recurrent_model(Graph(), kind, layout=1, **options)
    check_model(model, make_inputs(model, 4, 3), reference=lambda _: compute_expected)


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        (["HardSigmoid", "LeakyRelu", "ScaledTanh"], [0.3, 0.1, 0.9], [0.4, 1.2]),
        (["Softsign", "Elu", "Affine"], [0.8, 0.5], [0.1]),
        (["Softplus", "ThresholdedRelu", "Relu"], [0.2], [0.0]),
    ],
)
def test_activations_consume_parameters_in_order(names, alphas, betas):
    model = build_recurrent_model(
        Graph(), "LSTM", activations=names, activation_alpha=alphas, activation_beta=betas
    )
    check_model(model, make_inputs(model, 3, 2), reference=create_ort_reference)


def test_each_vector_width(compiler):
    model = build_recurrent_model(Graph(), "LSTM", 20, optional=["bias"], direction="bidirectional")
    check_model(model, make_inputs(model, 5, 3), reference=create_ort_reference, compiler=compiler)


def test_zero_steps_return_initial_state():
    model = build_recurrent_model(Graph(), "GRU", optional=["state"])
    inputs = make_inputs(model, 0, 2)
    all_steps, last = tensmith.compile(model).run(inputs)
    assert all_steps.shape == (0, 1, 2, 5)
    np.testing.assert_array_equal(last, inputs["x1"])


def test_length_exceeding_input_is_rejected():
    model = build_recurrent_model(Graph(), "RNN", optional=["lengths"])
    with pytest.raises(ValueError, match="each sequence length must be in"):
        tensmith.compile(model).run(make_inputs(model, 3, 2) | {"lengths": np.int32([1, 4])})


def test_input_projection_is_hoisted_out_of_loop():
    model = build_recurrent_model(Graph(), "LSTM")
    [(_, graph)] = compile_with_report(model, listings=["after:import"]).listings
    contractions = [line for line in graph.splitlines() if "contraction" in line.lower()]
    assert sorted("[steps, batch, 20]" in line for line in contractions) == [False, True]
