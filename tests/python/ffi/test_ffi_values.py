import copy
import ctypes
import enum
import math
import pickle
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensmith import ffi

INT64 = st.integers(-(2**63), 2**63 - 1)
SCALARS = st.none() | st.booleans() | INT64 | st.floats() | st.text() | st.binary()
KEYS = st.none() | INT64 | st.text() | st.binary() | st.tuples(INT64, st.text())
NESTED = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(NESTED)
def test_values_round_trip(values, control, value):
    # repr distinguishes 1 from True and 0.0 from -0.0, and shows a dict's order.
    assert repr(values.echo(value)) == repr(value)
    assert repr(control.apply(lambda same: same, value)) == repr(value)


@pytest.mark.parametrize("number", [0, -1, 2**30 - 1, 2**30, -(2**30), 2**63 - 1, -(2**63)])
def test_integer_boundary_values(values, number):
    assert values.add(number, 0) == values.brief_add(number, 0) == number


@pytest.mark.parametrize("count", [0, 1, 16, 17, 100])
def test_variadic_argument_counts(values, count):
    assert values.collect(*range(count)) == list(range(count))
    assert values.collect(*[[1]] * count) == [[1]] * count


class Color(enum.IntEnum):
    RED = 7


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int8(-3), -3),
        (np.uint64(5), 5),
        (np.float32(0.5), 0.5),
        (np.float64(0.25), 0.25),
        (np.True_, True),
        (np.str_("text"), "text"),
        (Color.RED, 7),
        (bytearray(b"a\0b"), b"a\0b"),
        (memoryview(b"ab"), b"ab"),
        (Path("/a/b"), "/a/b"),
        ("not UTF-8: \udcff", "not UTF-8: \udcff"),
        (types.MappingProxyType({"a": 1}), {"a": 1}),
        (np.dtype("int16"), ffi.DType("int16")),
        (np.float32, ffi.DType("float32")),
        (ffi.Device("cuda:1"), ffi.Device("cuda:1")),
        (ffi.Shape([2, 3]), ffi.Shape([2, 3])),
    ],
)
def test_foreign_types_convert_to_equivalents(values, value, expected):
    result = values.echo(value)
    assert (result, type(result)) == (expected, type(expected))


def test_typed_conversions(values):
    assert values.scale(3, None) == 6.0
    assert values.scale(-math.inf, 2) == -math.inf
    assert values.greet("wörld\0!") == "hello, wörld\0!"
    assert values.byte_count(b"\0\0\0") == 3
    assert values.divide(7, 2) == (3, 1)
    assert values.sum_groups({"a": [1, 2], "b": (), "c": ffi.Shape([4])}) == {
        "a": 3,
        "b": 0,
        "c": 4,
    }
    assert type(values.as_shape([2, 3])) is ffi.Shape
    assert values.as_dtype("bfloat16").bits == 16
    assert values.as_device("cuda:2").device_id == 2
    assert values.echo(ctypes.c_void_p(2**64 - 8)).value == 2**64 - 8


def test_torch_dtypes_and_devices(values):
    torch = pytest.importorskip("torch")
    assert values.as_dtype(torch.bfloat16) == "bfloat16"
    assert values.as_device(torch.device("cuda", 1)) == "cuda:1"


def test_module_is_passed_as_value(values):
    assert values.echo(values) == values
    assert values.call_export(values, "add", 2, 3) == 5


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("add", (1,), TypeError, "add(int, int) -> int: expected 2 arguments, got 1"),
        ("add", (1, "2"), TypeError, "add(int, int) -> int: argument 2: expected int, got str"),
        ("add", (1.0, None), TypeError, "argument 1: expected int, got float"),
        ("add", (1, 2**63), OverflowError, "-> int: argument 2: the int does not fit int64"),
        ("add", (object(), 1), TypeError, "argument 1: a value of type object cannot be passed"),
        ("echo_uint8", (256,), OverflowError, "argument 1: 256 does not fit uint8"),
        ("echo_uint8", (-1,), OverflowError, "-1 does not fit uint8"),
        ("greet", (b"x",), TypeError, "expected str, got bytes"),
        ("sum_groups", ({"a": [1, 2.5]},), TypeError, "value 0: item 1: expected int, got float"),
        ("as_dtype", ("float33",), ValueError, "'float33' is not the name of a dtype"),
        ("as_device", ("cuda:-1",), ValueError, "'cuda:-1' is not the name of a device"),
        ("sum", ([1.0],), TypeError, "expected Tensor, got list"),
        ("echo", (ffi.Shape([1.5]),), TypeError, "argument 1"),
    ],
)
def test_invalid_argument_is_reported(values, name, arguments, error, message):
    with pytest.raises(error) as caught:
        getattr(values, name)(*arguments)
    assert message in str(caught.value)


def test_keyword_arguments_are_rejected(values):
    with pytest.raises(TypeError, match="takes no keyword arguments"):
        values.add(1, b=2)
    assert values.add.__call__(1, 2, **{}) == 3


def test_cyclic_list_raises_recursion_error(values):
    cyclic = []
    cyclic.append(cyclic)
    with pytest.raises(RecursionError):
        values.echo(cyclic)


def test_list_mutated_during_packing(values):
    class MutatingIndex:
        def __index__(self):
            items.clear()
            return 1

    items = ["x" * 100 + str(1), MutatingIndex(), "y" * 100 + str(2)]
    assert values.echo(items) == ["x" * 100 + "1", 1, "y" * 100 + "2"]


def test_function_introspection(values):
    assert (values.add.__name__, values.add.brief, values.brief_add.brief) == ("add", False, True)
    assert values.scale.signature == "(float, float | None) -> float"
    assert values.brief_add.__doc__.startswith("Adds")
    assert repr(values.collect) == "<Function collect(...) -> list[Any]>"


def test_dtypes_and_devices_are_picklable_but_handles_are_not(values):
    for name in ffi.DType("float8_e4m3fn"), ffi.Device("cuda:1"):
        assert values.echo(pickle.loads(pickle.dumps(name))) == name
    with pytest.raises(TypeError):
        copy.copy(values.add)


@pytest.mark.parametrize("kind", [ffi.Tensor, ffi.Function, ffi.Module, ffi.Object])
def test_empty_handle_raises(values, kind):
    with pytest.raises(TypeError):
        kind()
    with pytest.raises(ValueError, match="is empty"):
        values.echo(kind.__new__(kind))
    with pytest.raises(ValueError, match="is empty"):
        ffi.Function.__new__(ffi.Function)()
