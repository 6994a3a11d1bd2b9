"""The com.microsoft operators, whose semantics are defined by ONNX Runtime."""

import numpy as np
import pytest
import tensmith
from onnx import TensorProto, helper
from support.contrib_models import build_contrib_model, make_int32
from support.models import Graph, make_random_inputs
from support.reference import assert_close, check_model, check_sizes, create_ort_reference

SIZES = [{"b": 2, "s": 19}, {"b": 1, "s": 1}]


@pytest.mark.parametrize(
    ("operator", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu(operator, has_bias, attributes):
    g = Graph()
    operands = [g.input(["b", "s", 21])] + [g.random([21])] * has_bias
    check_sizes(
        build_contrib_model(g, operator, *operands, **attributes),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize("skip_shape", [["b", "s", 21], ["s", 21]])
@pytest.mark.parametrize(
    ("operator", "vectors"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_skip_normalization(operator, vectors, skip_shape):
    g = Graph()
    operands = [g.input(["b", "s", 21]), g.input(skip_shape), *g.random([vectors, 21])]
    check_sizes(
        build_contrib_model(g, operator, *operands, outputs=4, epsilon=0.1),
        SIZES,
        reference=create_ort_reference,
    )


def test_simplified_layer_normalization():
    g = Graph()
    operands = g.input(["b", "s", 21]), g.random([21])
    check_sizes(
        build_contrib_model(g, "SimplifiedLayerNormalization", *operands, outputs=2, domain=""),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize("is_full", [False, True])
def test_embed_layer_normalization(is_full):
    g = Graph()
    word_ids, segments, indices = (g.Abs(g.input(["b", "s"], np.int32)) for _ in range(3))
    mask = g.Cast(g.input(["b", "s"], bool), to=6)
    tables = [*g.random([3, 20, 21]), *g.random([2, 21])]
    operands = [word_ids, segments, *tables, mask, indices]
    if not is_full:
        operands = [word_ids, None, *tables[:2], None, *tables[3:]]
    check_sizes(
        build_contrib_model(g, "EmbedLayerNormalization", *operands, outputs=3),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize(
    ("lhs", "rhs", "attributes"),
    [
        (["b", "s", 7], [7, 5], {"alpha": 0.5}),
        (["b", 7, "s"], ["b", 5, 7], {"transA": 1, "transB": 1}),
        (["s", "b", 3, 7], [7, "b", 3, 5], {"transBatchA": 1, "transBatchB": 1}),
        ([7, "b", 3, "s"], ["b", 3, 7, 5], {"transBatchA": 1, "transA": 1}),
    ],
)
def test_fused_matmul(lhs, rhs, attributes):
    g = Graph()
    check_sizes(
        build_contrib_model(g, "FusedMatMul", g.input(lhs), g.input(rhs), **attributes),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4]), ("LeakyRelu", [0.3])],
)
def test_fused_conv(activation, parameters):
    g = Graph()
    x, addend = g.input(["b", 3, "s", 6]), g.input(["b", 5, "s", 6])
    attributes = {"activation_params": parameters} if parameters else {}
    operands = x, g.random([5, 3, 3, 3]), g.random([5]), addend
    check_sizes(
        build_contrib_model(
            g, "FusedConv", *operands, pads=[1] * 4, activation=activation, **attributes
        ),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *[(name, {}) for name in ("Sigmoid", "Softplus", "Softsign", "Tanh")],
        *[(name, {"activation_alpha": 0.3}) for name in ("Elu", "ThresholdedRelu")],
        *[
            (name, {"activation_alpha": 0.3, "activation_beta": 2.0})
            for name in ("ScaledTanh", "ParametricSoftplus")
        ],
        ("Selu", {"activation_alpha": 0.3, "activation_gamma": 2.0}),
    ],
)
def test_fused_gemm(activation, parameters):
    g = Graph()
    operands = g.input(["s", 7]), g.random([5, 7]), g.random([5])
    check_sizes(
        build_contrib_model(
            g, "FusedGemm", *operands, transB=1, activation=activation, **parameters
        ),
        SIZES,
        reference=create_ort_reference,
    )


def test_legacy_operator_names():
    g = Graph()
    x, domain = g.input([2, 3, 4, 5]), {"domain": "com.microsoft"}
    results = [
        g.TransposeMatMul(x, g.random([6, 5]), transB=1, alpha=0.5, **domain),
        g.Trilu(x, 1, upper=0, **domain),
        g.GatherND(x, [[1, 2], [0, 1]], **domain),
        g.GridSample(x, g.input([2, 3, 3, 2]), mode="bilinear", padding_mode="border", **domain),
    ]
    operands = g.input([2, 3, 7]), g.random([3, 1, 4]), g.random([3]), g.input([2, 3, 3])
    results += g.CausalConvWithState(*operands, activation="silu", ndim=1, outputs=2, **domain)
    operands = [g.random([2, 5, width]) / 2 for width in (16, 8)] + [g.input([2, 5, 12])]
    operands += [g.input([2, 2, 4, 6]), -np.abs(g.random([2, 5, 2])), g.random([2, 5, 2])]
    results += g.LinearAttention(*operands, q_num_heads=4, kv_num_heads=2, outputs=2, **domain)
    model = g.model(*results)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    check_model(model, make_random_inputs(model), reference=create_ort_reference)


def test_diffusion_fused_operators():
    """ONNX Runtime runs these only on a GPU, so each is compared with standard operators."""
    g = Graph()
    x, skip, row_skip = g.input([2, 4, 5, 6]), g.input([2, 4, 5, 6]), g.input([2, 6])
    gamma, beta, bias = g.random([3, 6])
    weights, matrix = g.random([6, 6, 3, 3]), g.random([6, 6])
    first = g.Transpose(x, perm=[0, 3, 1, 2])

    def add_contrib_node(operator, *operands, **attributes):
        return g.node(operator, *operands, domain="com.microsoft", **attributes)

    def to_channels_last(y):
        return g.Transpose(y, perm=[0, 2, 3, 1])

    def normalize(y):
        channels_first = g.Transpose(y, perm=[0, 3, 1, 2])
        return to_channels_last(g.GroupNormalization(channels_first, gamma, beta, num_groups=2))

    biased, normalized = g.Add(x, bias), normalize(x)
    lhs, rhs = g.Split(biased, axis=-1, num_outputs=2, outputs=2)
    convolved = to_channels_last(g.Conv(first, weights, bias, pads=[1] * 4))
    total = g.Add(biased, g.Unsqueeze(row_skip, [1, 2]))
    groups = {"groups": 2, "activation": 0}
    skip_results = add_contrib_node(
        "SkipGroupNorm", x, gamma, beta, row_skip, bias, outputs=2, **groups
    )
    pairs = [
        (add_contrib_node("BiasAdd", x, bias, skip), g.Add(biased, skip)),
        (add_contrib_node("BiasSplitGelu", x, bias), g.Mul(lhs, g.Gelu(rhs))),
        (
            add_contrib_node("GemmFastGelu", x, matrix, bias),
            g.Gelu(g.Add(g.MatMul(x, matrix), bias), approximate="tanh"),
        ),
        (
            add_contrib_node("GroupNorm", x, gamma, beta, groups=2, activation=1),
            g.Mul(normalized, g.Sigmoid(normalized)),
        ),
        (
            to_channels_last(
                add_contrib_node("GroupNorm", first, gamma, beta, channels_last=0, **groups)
            ),
            normalized,
        ),
        *zip(skip_results, (normalize(total), total), strict=True),
        (
            add_contrib_node("SkipGroupNorm", x, gamma, beta, skip, **groups),
            normalize(g.Add(x, skip)),
        ),
        (
            add_contrib_node("NhwcConv", x, weights.transpose(0, 2, 3, 1), bias, pads=[1] * 4),
            convolved,
        ),
        (
            add_contrib_node(
                "NhwcFusedConv", x, weights, bias, skip, pads=[1] * 4, activation="Relu"
            ),
            g.Relu(g.Add(convolved, skip)),
        ),
    ]
    fused_results, standard_results = zip(*pairs, strict=True)
    model = g.model(*fused_results)
    g.nodes = [n for n in g.nodes if not n.domain and n.output[0] not in fused_results]
    reference = create_ort_reference(g.model(*standard_results))
    check_model(model, make_random_inputs(model), reference=lambda _: reference)


MASKS = {
    "none": None,
    "flags": make_int32([1, 1, 0, 1, 1, 0, 0], [0] * 7),
    "flags for each query": np.random.default_rng(0).integers(0, 2, [2, 3, 7], np.int32)
    | (np.arange(7, dtype=np.int32) == 0),
    "ends": make_int32(7, 2),
    "ends and starts": make_int32(7, 5, 2, 1),
}
# A small mask value, so that it affects the output.
MASKING = {"num_heads": 2, "mask_filter_value": -3.0}


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_kv_cache(mask, unidirectional):
    g = Graph()
    weights = g.random([9, 30]) / 3, g.random([30])
    operands = g.input([2, "s", 9]), *weights, MASKS[mask], g.input([2, 2, 2, "p", 5])
    model = build_contrib_model(
        g, "Attention", *operands, outputs=2, unidirectional=unidirectional, **MASKING
    )
    check_sizes(model, [{"s": 3, "p": 4}], reference=create_ort_reference)


def test_attention_with_larger_value_dim_and_bias():
    g = Graph()
    weights = g.random([9, 38]) / 3, g.random([38])
    mask = g.Cast(g.input(["b", "s"], bool), to=6)
    operands = g.input(["b", "s", 9]), *weights, mask, None, g.input([1, 2, "s", "s"])
    attributes = {"qkv_hidden_sizes": [10, 10, 18], "scale": 0.2, **MASKING}
    check_sizes(
        build_contrib_model(g, "Attention", *operands, **attributes),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", ["none", "flags", "flags for each query", "ends"])
def test_multi_head_attention_with_kv_cache(mask, unidirectional):
    g = Graph()
    new_inputs = [g.input([2, "s", 10]) for _ in range(3)]
    past = [g.input([2, 2, "p", 5]) for _ in range(2)]
    operands = *new_inputs, g.random([30]), MASKS[mask], g.input([2, 1, "s", 7]), *past
    attributes = {"outputs": 3, "unidirectional": unidirectional, **MASKING}
    check_sizes(
        build_contrib_model(g, "MultiHeadAttention", *operands, **attributes),
        [{"s": 3, "p": 4}],
        reference=create_ort_reference,
    )


def test_multi_head_attention_outputs_scores():
    g = Graph()
    operands = *(g.input([2, length, 10]) for length in (3, 7, 7)), None, MASKS["flags"]
    model = build_contrib_model(g, "MultiHeadAttention", *operands, outputs=4, **MASKING)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check_sizes(model, SIZES, reference=create_ort_reference)


def test_multi_head_attention_with_cached_keys():
    g = Graph()
    cache = [g.input(["b", 2, 7, 5]) for _ in range(2)]
    operands = g.input(["b", "s", 10]), *cache, g.random([30])
    check_sizes(
        build_contrib_model(g, "MultiHeadAttention", *operands, num_heads=2),
        SIZES,
        reference=create_ort_reference,
    )


@pytest.mark.parametrize("packed", [2, 3])
def test_multi_head_attention_with_packed_inputs(packed):
    """ONNX Runtime runs packed inputs only on a GPU, so the reference uses separate inputs."""
    parts = Graph().random([3, 2, 6, 10])
    reference = Graph()
    reference = build_contrib_model(reference, "MultiHeadAttention", *parts, num_heads=2)
    together = np.stack(parts[-packed:].reshape(packed, 2, 6, 2, 5), axis=3)
    model = build_contrib_model(
        Graph(), "MultiHeadAttention", *parts[:-packed], together, num_heads=2
    )
    assert_close(tensmith.compile(model)(), create_ort_reference(reference)({})[0])


@pytest.mark.parametrize(
    ("shape", "pairs", "has_offset", "attributes"),
    [
        (["b", "s", 24], 4, False, {}),
        (["b", "s", 24], 2, True, {"num_heads": 3, "rotary_embedding_dim": 4}),
        (["b", 3, "s", 8], 4, True, {"interleaved": 1}),
    ],
)
def test_rotary_embedding(shape, pairs, has_offset, attributes):
    g = Graph()
    indices = g.Abs(g.input([1] if has_offset else ["b", "s"], np.int64))
    operands = g.input(shape), indices, *g.random([2, 30, pairs])
    check_sizes(
        build_contrib_model(g, "RotaryEmbedding", *operands, **attributes),
        SIZES,
        reference=create_ort_reference,
    )


def build_group_query_model(*, packed=False, extras=(), **attributes):
    g = Graph()
    new_inputs = [g.input(["b", "s", 128]), None, None]
    if not packed:
        new_inputs = [g.input(["b", "s", width]) for width in (64, 32, 32)]
    past = [g.input(["b", 2, "p", 16]) for _ in range(2)]
    lengths = g.input(["b"], np.int32, "last"), g.input([], np.int32, "total")
    tables = g.random([2, 40, 8]) if attributes.get("do_rotary") else [None, None]
    optional = [
        g.Abs(g.input(["b", "s"], np.int64)) if "positions" in extras else None,
        g.input(["b", 1, "s", "t"]) if "bias" in extras else None,
        g.random([4]) if "sinks" in extras else None,
    ]
    operands = *new_inputs, *past, *lengths, *tables, *optional
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return build_contrib_model(
        g, "GroupQueryAttention", *operands, outputs=3, **heads, **attributes
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "do_rotary": 1, "softcap": 1.5},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"do_rotary": 1, "extras": ["positions", "bias"], "scale": 0.1},
        {"extras": ["sinks"], "causal": 0},
        {"smooth_softmax": 1},
    ],
    ids=str,
)
def test_group_query_attention(options):
    model = build_group_query_model(**options)
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    prompts = [(7, 0, [7, 7]), (7, 0, [7, 4])]
    steps = [(1, 20, [21, 9]), (5, 6, [11]), (1, 30, [12, 3])]
    for tokens, past, lengths in prompts + steps:
        total = max(lengths)
        inputs = make_random_inputs(model, b=len(lengths), s=tokens, p=past, t=total)
        inputs |= {"last": make_int32(*lengths) - 1, "total": np.array(total, np.int32)}
        actual, expected = compiled.run(inputs), reference(inputs)
        assert [x.shape for x in actual] == [x.shape for x in expected]
        # Elements beyond a sequence's length are unspecified.
        for entry, length in enumerate(lengths):
            for output, expected_output in zip(actual, expected, strict=True):
                valid = (entry, ..., slice(length), slice(None))
                assert_close(output[valid], expected_output[valid], f"{tokens} tokens after {past}")


def test_lengths_exceeding_kv_cache_are_rejected():
    model = build_group_query_model()
    inputs = make_random_inputs(model, b=1, s=1, p=4) | {"total": np.array(9, np.int32)}
    compiled = tensmith.compile(model)
    for last, message in [(9, "less than total_sequence_length"), (8, "more past tokens than")]:
        with pytest.raises(ValueError, match=message):
            compiled.run(inputs | {"last": make_int32(last)})


def test_group_query_attention_normalizes_each_head():
    """ONNX Runtime fuses this only on a GPU, so the reference uses RMSNormalization nodes."""

    def build_model(*, fused):
        g = Graph(opset=23)
        new_inputs, weights = [g.input([1, 5, 32]) for _ in range(3)], g.random([2, 16])
        for i in range(0 if fused else 2):
            heads = g.RMSNormalization(
                g.Reshape(new_inputs[i], [1, 5, 2, 16]), weights[i], epsilon=0.5
            )
            new_inputs[i] = g.Reshape(heads, [1, 5, 32])
        operands = [*new_inputs, None, None, make_int32(4), np.int32(5)]
        attributes = {"num_heads": 2, "kv_num_heads": 2, "outputs": 3}
        if fused:
            operands += [None] * 7 + list(weights)
            attributes["qk_norm_epsilon"] = 0.5
        return build_contrib_model(g, "GroupQueryAttention", *operands, **attributes)

    model = build_model(fused=True)
    check_model(
        model,
        make_random_inputs(model),
        reference=lambda _: create_ort_reference(build_model(fused=False)),
    )


def test_float16_outputs_with_float32_statistics():
    g = Graph()
    operands = *(g.input([2, 3, 21], np.float16) for _ in range(2)), g.random([21], np.float16)
    compiled = tensmith.compile(
        build_contrib_model(g, "SkipLayerNormalization", *operands, outputs=4)
    )
    assert [np.dtype(spec.dtype).itemsize for spec in compiled.outputs] == [2, 4, 4, 2]


@pytest.mark.parametrize(
    ("extra_inputs", "attributes", "name"),
    [(0, {"do_rotary": 1}, "do_rotary"), (0, {"novelty": 0}, "novelty"), (5, {}, "input 7")],
)
def test_unsupported_features_are_reported_by_name(extra_inputs, attributes, name):
    g = Graph()
    operands = [g.input([1, 3, 4]), g.random([4, 12]), g.random([12])] + [
        make_int32(1)
    ] * extra_inputs
    with pytest.raises(NotImplementedError, match=name):
        tensmith.compile(build_contrib_model(g, "Attention", *operands, num_heads=2, **attributes))


def _make_quantized_operands(g, shape):
    """An input, its scale and its zero point."""
    return [g.input(shape, np.uint8), np.float32(g.rng.uniform(0.1, 0.3)), np.uint8(4)]


_RESULT = [np.float32(0.037), np.uint8(90)]
_WEIGHTS = np.random.default_rng(0).integers(-60, 60, [12, 19]).astype(np.int8)
_COLUMNS = [np.linspace(0.01, 0.02, 19, dtype=np.float32), np.zeros(19, np.int8)]
QUANTIZED = {
    "QLinearAdd": lambda g: (
        [*_make_quantized_operands(g, [3, 5]), *_make_quantized_operands(g, [5]), *_RESULT],
        {},
    ),
    "QLinearMul": lambda g: (
        [*_make_quantized_operands(g, [3, 5]), *_make_quantized_operands(g, [3, 1]), *_RESULT],
        {},
    ),
    "QLinearSigmoid": lambda g: ([*_make_quantized_operands(g, [40]), *_RESULT], {}),
    "QLinearLeakyRelu": lambda g: ([*_make_quantized_operands(g, [40]), *_RESULT], {"alpha": 0.3}),
    "QLinearSoftmax": lambda g: (
        [*_make_quantized_operands(g, [2, 3, 4]), np.float32(1 / 256), np.uint8(0)],
        {"axis": 1, "opset": 13},
    ),
    "QLinearGlobalAveragePool": lambda g: (
        [*_make_quantized_operands(g, [2, 5, 3, 7]), *_RESULT],
        {"channels_last": 1},
    ),
    "QLinearAveragePool": lambda g: (
        [*_make_quantized_operands(g, [2, 3, 6, 7]), *_RESULT],
        {"kernel_shape": [3, 3], "pads": [1] * 4},
    ),
    "QLinearConcat": lambda g: (
        [*_RESULT, *_make_quantized_operands(g, [2, 3]), *_make_quantized_operands(g, [2, 9])],
        {"axis": 1},
    ),
    "QLinearWhere": lambda g: (
        [
            g.input([3, 5], bool),
            *_make_quantized_operands(g, [3, 5]),
            *_make_quantized_operands(g, [5]),
            *_RESULT,
        ],
        {},
    ),
    "QGemm": lambda g: (
        [
            *_make_quantized_operands(g, [7, 12]),
            _WEIGHTS.T.copy(),
            *_COLUMNS,
            np.arange(19, dtype="i4"),
            *_RESULT,
        ],
        {"transB": 1, "alpha": 0.5},
    ),
    "MatMulIntegerToFloat": lambda g: (
        [g.input([7, 12], "u1"), _WEIGHTS, 0.1, _COLUMNS[0], np.uint8(3), None, g.random([19])],
        {},
    ),
    "DynamicQuantizeMatMul": lambda g: (
        [g.input([7, 12]), _WEIGHTS, *_COLUMNS, g.random([19])],
        {},
    ),
}


@pytest.mark.parametrize("operator", QUANTIZED)
def test_quantized_operators(operator):
    g = Graph()
    operands, attributes = QUANTIZED[operator](g)
    model = build_contrib_model(g, operator, *operands, **attributes)
    check_model(model, make_random_inputs(model), reference=create_ort_reference)
