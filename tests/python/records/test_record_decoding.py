import json
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.record_formats import PACKED, UNPACKED, encode_aialgs, encode_example, make_feature
from tensmith import records
from tensmith.records import Feature, decode, encode

PROTOBUF = "recordio-protobuf"
both_encodings = pytest.mark.parametrize("schemas", [PACKED, UNPACKED], ids=["packed", "unpacked"])
DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", ml_dtypes.bfloat16),
]


def assert_same(decoded, expected):
    assert_array_equal(decoded, expected, strict=True)


@both_encodings
def test_examples(schemas):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((9, 2, 3), np.float32)
    ids = rng.integers(-(2**63), 2**63, (9, 4)) >> rng.integers(0, 63, (9, 4))
    pixels = rng.integers(0, 256, (9, 2, 2), np.uint8)
    serialized = [
        encode_example(
            schemas,
            unused=[1],
            x=x[i].ravel().tolist(),
            ids=ids[i].tolist(),
            pixels=[pixels[i].tobytes()],
            name=[b"n%d\0" % i],
        )
        for i in range(9)
    ]
    features = {
        "pixels": Feature("uint8", [2, 2]),
        "ids": Feature(np.int64, [4]),
        "x": Feature("float32", [2, 3]),
        "name": Feature(bytes),
    }
    decoded = list(records.batches(serialized, features, 4))
    assert [len(batch["x"]) for batch in decoded] == [4, 4, 1]
    for key, expected in (("x", x), ("ids", ids), ("pixels", pixels)):
        assert_same(np.concatenate([batch[key] for batch in decoded]), expected)
    assert decoded[1]["name"].tolist() == [b"n4\0", b"n5\0", b"n6\0", b"n7\0"]
    assert decode([], features)["x"].shape == (0, 2, 3)


def test_defaults_and_padding():
    serialized = [
        encode_example(a=[1, 2, 3, 4], b=[5.0, 6.0], s=[b"x", b"y"]),
        encode_example(),
        encode_example(a=[7, 8]),
    ]
    batch = decode(
        serialized,
        {
            "a": Feature("int32", [None, 2], default=-1),
            "b": Feature("float32", [2], default=[0.5, 1.5]),
            "s": Feature(bytes, [None], default=b"pad"),
        },
    )
    assert_same(batch["a"], np.int32([[[1, 2], [3, 4]], [[-1, -1]] * 2, [[7, 8], [-1, -1]]]))
    assert_same(batch["b"], np.float32([[5, 6], [0.5, 1.5], [0.5, 1.5]]))
    assert batch["s"].tolist() == [[b"x", b"y"], [b"pad"] * 2, [b"pad"] * 2]


def test_sequence_examples():
    def encode_sequence(*steps):
        lists = {"feature_list": {"steps": {"feature": [make_feature(step) for step in steps]}}}
        context = {"feature": {"id": make_feature([len(steps)])}}
        return PACKED["SequenceExample"](context=context, feature_lists=lists).SerializeToString()

    features = {"id": Feature("int64"), "steps": Feature("int64", [None, 2])}
    batch = decode(
        [encode_sequence([1, 2], [3, 4]), encode_sequence(), encode_sequence([5, 6])], features
    )
    assert batch["id"].tolist() == [2, 0, 1]
    assert batch["steps"].tolist() == [[[1, 2], [3, 4]], [[0, 0]] * 2, [[5, 6], [0, 0]]]
    with pytest.raises(ValueError, match="each step of 'steps'"):
        decode([encode_sequence([1, 2, 3], [4])], features)


def test_messages_merge_and_unknown_fields_are_skipped():
    unknown = bytes.fromhex("7801 79 0000000000000000 7d00000000 7b 0a0161 7c 7a0161")
    record = encode_example(a=[1], b=[2]) + unknown + encode_example(a=[3])
    parsed = PACKED["Example"].FromString(record).features.feature
    batch = decode([record], {"a": Feature("int64"), "b": Feature("int64")})
    assert [batch[key][0] for key in "ab"] == [parsed[key].int64_list.value[0] for key in "ab"]


@both_encodings
@pytest.mark.parametrize("kind", ["float32", "float64", "int32"])
def test_dense_and_sparse_tensors(schemas, kind):
    serialized = [
        encode_aialgs(schemas, {"values": {"float32": {"values": [row]}}}, **{kind: tensor})
        for row, tensor in enumerate(
            [
                {"values": [1, -2, 3, 4, 5, 6]},
                {"values": [-7, 8], "keys": [5, 1], "shape": [2, 3]},
                {"shape": [6]},
            ]
        )
    ]
    batch = decode(
        serialized, {"values": Feature(kind, [2, 3]), "label/values": Feature()}, PROTOBUF
    )
    rows = [[1, -2, 3, 4, 5, 6], [0, 8, 0, 0, 0, -7], [0] * 6]
    assert_same(batch["values"], np.array(rows, kind).reshape(3, 2, 3))
    assert_same(batch["label/values"], np.float32([0, 1, 2]))

    sparse = decode(serialized, {"values": Feature(kind, [6], sparse=True)}, PROTOBUF)["values"]
    assert_same(sparse.values, np.array([1, -2, 3, 4, 5, 6, -7, 8], kind))
    assert sparse.positions.tolist() == [0, 1, 2, 3, 4, 5, 5, 1]
    assert sparse.row_starts.tolist() == [0, 6, 8, 8]


def test_huge_sparse_tensor_is_not_densified():
    record = encode_aialgs(float32={"values": [2], "keys": [2**40 - 1], "shape": [2**40]})
    decoded = decode([record] * 99, {"values": Feature(shape=[2**40], sparse=True)}, PROTOBUF)
    assert decoded["values"].positions.tolist() == [2**40 - 1] * 99
    with pytest.raises(ValueError, match="shape must be fully static"):
        decode([record], {"values": Feature(shape=[None])}, PROTOBUF)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ({"values": [1], "keys": [4], "shape": [4]}, "key 4, which is out of range"),
        ({"values": [1, 2], "keys": [1, 1], "shape": [4]}, "duplicate key 1"),
        ({"values": [1, 2], "keys": [1], "shape": [4]}, "1 keys for 2 values"),
        ({"values": [1], "keys": [1]}, "no shape"),
        ({"values": [1], "keys": [1], "shape": [5]}, "5 values, but its shape requires 4"),
        ({"values": [1], "keys": [1], "shape": [2**62, 4, 4]}, "overflows int64"),
        ({"values": [1, 2, 3, 4], "shape": [3]}, "stored shape has 3"),
    ],
)
def test_invalid_tensors_are_rejected(tensor, message):
    with pytest.raises(ValueError, match=message):
        decode([encode_aialgs(float32=tensor)], {"values": Feature(shape=[4])}, PROTOBUF)


@pytest.mark.parametrize(
    ("record", "requested", "message"),
    [
        (encode_example(other=[1]), Feature(), "no feature 'x'; it has 'other'"),
        (encode_example(x=[1, 2]), Feature(), "'x' has 2 values, but its shape requires 1"),
        (encode_example(x=[1, 2, 3]), Feature(shape=[None, 2]), "a multiple of 2"),
        (encode_example(x=[256]), Feature("uint8"), "the value 256"),
        (encode_example(x=[-1]), Feature("uint64"), "the value -1"),
        (encode_example(x=[2]), Feature("bool"), "the value 2"),
        (encode_example(x=[1.5]), Feature("int64"), "the value 1.5"),
        (encode_example(x=[2.0**63]), Feature("int64"), "the value 9.2"),
        (encode_example(x=[float("nan")]), Feature("int32"), "the value nan"),
        (encode_example(x=[b"abc"]), Feature(), "3 bytes"),
        (encode_example(x=[1]), Feature(bytes), "numeric values, expected bytes"),
        (encode_example(x=[1])[:-1], Feature(), "not a valid protobuf"),
        (b"plain text", Feature(), "not a valid protobuf"),
    ],
)
def test_invalid_records_are_reported_by_index(record, requested, message):
    valid = encode_example(
        x=[b"s"] if requested.dtype is bytes else [1] * (2 if requested.shape else 1)
    )
    with pytest.raises(ValueError, match=f"record 3: .*{message}"):
        list(records.batches([valid] * 3 + [record], {"x": requested}, 2))


@pytest.mark.parametrize(
    "line",
    [
        b"1,-2.5,30",
        b"\xef\xbb\xbf1,-2.5,30\r",
        b' "1" , -2.5e0 ,+30,,',
        b"1;-2.5;30",
        b"1\t-2.5\t30",
        b"1   -2.5 30 ",
    ],
)
def test_csv_lines(line):
    batch = decode([line, b"", b",,\r"], {"id": Feature("int8"), "x": Feature(shape=[2])}, "csv")
    assert (batch["id"].tolist(), batch["x"].tolist()) == ([1], [[-2.5, 30]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"a,b", "'a' is not a number"),
        (b"1,5;2", "'1,5' is not a number"),
        (b'"1,000",2', "'1,000' is not a number"),
        (b",2", "'' is not a number"),
        (b"1,2,3", "3 values, but the features require 2"),
        ("1,2".encode("utf-16"), "UTF-16"),
        (b"1,2\r3,4", "not CR"),
    ],
)
def test_invalid_csv_lines_are_rejected(line, message):
    with pytest.raises(ValueError, match=message):
        decode([line], {"x": Feature(shape=[2])}, "csv")


@pytest.mark.parametrize("payload", ["example", PROTOBUF, "raw", "csv"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_encoding_round_trips(payload, dtype):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2 if dtype == "bool" else 256, (50, 2, 3 * np.dtype(dtype).itemsize))
    x = bits.astype(np.uint8).view(dtype)
    x[x != x] = 1
    arrays = {"x": x, "label/n": np.arange(-25, 25)}
    features = {"x": Feature(dtype, [2, 3]), "label/n": Feature("int64")}
    decoded = decode(encode(arrays, payload), features, payload)
    assert decoded["x"].tobytes() == x.tobytes()
    assert_same(decoded["label/n"], arrays["label/n"])


def test_encoded_records_parse_as_protobuf_and_json():
    x = np.float32([[[0.1, np.inf], [-0.0, 1e-40]]])
    arrays = {'x"é': x[:, ::-1], "label/n": np.int64([-5]), "b": np.array([True])}
    flat = x[:, ::-1].ravel().tolist()

    parsed = PACKED["Example"].FromString(*encode(arrays)).features.feature
    assert list(parsed['x"é'].float_list.value) == flat
    assert list(parsed["label/n"].int64_list.value) == [-5]

    parsed = PACKED["Record"].FromString(*encode(arrays, PROTOBUF))
    tensor = parsed.features['x"é'].float32
    assert (list(tensor.values), list(tensor.shape)) == (flat, [2, 2])
    assert list(parsed.label["n"].int32.values) == [-5]

    parsed = json.loads(*encode(arrays, "json"))
    assert_same(np.float32(parsed['x"é']), x[0, ::-1])
    assert parsed["label/n"] == -5
    assert parsed["b"] is True


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_downcast_rounding_matches_numpy(dtype):
    x = np.random.default_rng(0).standard_normal(500, np.float32)
    x[:4] = 1 + np.float32([2**-8, 3 * 2**-8, 2**-11, 3 * 2**-11])
    decoded = decode([encode_example(x=x.tolist())], {"x": Feature(dtype, [500])})["x"]
    assert decoded.tobytes() == x.astype(dtype).tobytes()


def test_corrupt_messages_do_not_crash():
    rng = random.Random(0)
    cases = {
        "example": encode_example(values=[1, -2, 3, 4]),
        PROTOBUF: encode_aialgs(float64={"values": [1, 2], "keys": [3, 0], "shape": [2, 2]}),
    }
    for payload, record in cases.items():
        for _ in range(3000):
            corrupted = bytearray(record)
            corrupted[rng.randrange(len(record))] = rng.choice(
                [rng.randrange(32), rng.randrange(256)]
            )
            try:
                decoded = decode([corrupted], {"values": Feature(shape=[4])}, payload)
            except ValueError as error:
                assert str(error).startswith("record 0: ")
            else:
                assert decoded["values"].shape == (1, 4)


@pytest.mark.parametrize(
    ("features", "error"),
    [
        ({}, TypeError),
        ({"x": "float32"}, TypeError),
        ({"x": Feature("complex64")}, TypeError),
        ({"x": Feature(shape=[2, None])}, TypeError),
        ({"x": Feature(shape=[0])}, ValueError),
        ({"x": Feature(shape=[2**40, 2**40])}, ValueError),
        ({"x": Feature(shape=[2], default=[1, 2, 3])}, ValueError),
    ],
)
def test_invalid_features_are_rejected(features, error):
    with pytest.raises(error):
        decode([], features)
