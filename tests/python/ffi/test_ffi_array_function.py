import numpy as np
import pytest
from tensmith.ffi._core import ArrayFunction


class Model(ArrayFunction):
    def __init__(self, function, names):
        super().__init__(function, names)
        self.converted = []

    def _as_tensor(self, index, value):
        self.converted.append(index)
        return super()._as_tensor(index, value)


@pytest.fixture
def model(values):
    return Model(values.collect, ["a", "self", "input:0"])


def test_single_tensor_is_returned_without_copy(values):
    strided = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    result = ArrayFunction(values.echo, ["x"])(strided)
    assert type(result) is np.ndarray
    assert (result.ctypes.data, result.strides) == (strided.ctypes.data, strided.strides)
    assert result.flags.writeable


def test_keywords_map_to_parameters(model):
    one, two, three = (np.array([n]) for n in (1, 2, 3))
    for result in (
        model(one, two, three),
        model(one, **{"input:0": three, "self": two}),
        model.__call__(**{"input:0": three}, self=two, a=one),
    ):
        assert type(result) is tuple
        assert [array.item() for array in result] == [1, 2, 3]
    assert model.converted == []


@pytest.mark.parametrize(
    ("count", "names", "message"),
    [
        (4, [], "takes 3 arguments, got 4"),
        (1, [], "is missing 'self', 'input:0'"),
        (0, ["self", "input:0"], "is missing 'a'"),
        (3, ["b"], "got an unknown argument 'b'"),
        (2, ["a"], "got more than one value for 'a'"),
    ],
)
def test_invalid_arguments_are_reported(model, count, names, message):
    with pytest.raises(TypeError) as caught:
        model(*[np.ones(1)] * count, **dict.fromkeys(names, np.ones(1)))
    assert str(caught.value) == f"Model(a, self, input:0) {message}"


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        2.5,
        np.float32(2),
        np.array([1, 2], ">i4"),
        np.arange(9, dtype=np.uint8)[1:].view(np.int32),
        np.ones(2, "c8,f4")["f0"],
    ],
)
def test_non_tensor_arguments_are_converted(model, value):
    result = model(np.ones(1), value, np.ones(1))[1]
    assert model.converted == [1]
    assert result.shape == np.shape(value)
    np.testing.assert_array_equal(result, value)


def test_unconvertible_argument_and_invalid_construction_raise(model):
    with pytest.raises(TypeError, match=r"cannot use 'a' as a tensor: .*<U4"):
        model("text", np.ones(1), np.ones(1))
    with pytest.raises(TypeError, match="never initialized"):
        Model.__new__(Model)()
    with pytest.raises(ValueError, match="must differ"):
        Model(print, ["x", "x"])


def test_call_override_applies_before_and_after_instantiation(values):
    class Early(ArrayFunction):
        def __call__(self, x):
            return super().__call__(x) + 1

    class Late(ArrayFunction):
        pass

    assert Early(values.echo, ["x"])(np.array(1)) == 2
    late = Late(values.echo, ["x"])
    assert late(np.array(1)) == 1
    Late.__call__ = lambda self, x: "patched"
    assert late(np.array(1)) == "patched"
