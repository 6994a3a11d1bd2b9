import ctypes
import functools
import os
import signal
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensmith import ffi


class CustomError(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


def test_callables_pass_in_both_directions(values, control):
    assert control.apply(functools.partial(pow, 2), 5) == 32
    assert control.apply(control.make_adder(10), 5) == 15
    assert control.apply(str, 5) == "5"
    assert values.echo(len) is len
    assert values.echo(values.add) == values.add


def test_cpp_retains_callback(values):
    def return_constant():
        return 7

    weak_reference = weakref.ref(return_constant)
    values.retain(return_constant)
    del return_constant
    assert values.get_retained()() == 7
    values.retain(None)
    assert weak_reference() is None


def test_callbacks_from_worker_threads(control):
    results = control.run_in_threads(lambda i: (i, threading.get_ident()), 8)
    assert [i for i, _ in results] == list(range(8))
    assert threading.get_ident() not in {thread for _, thread in results}
    with pytest.raises(ZeroDivisionError):
        control.run_in_threads(lambda i: 1 / (i - 2), 4)


def test_concurrent_calls_from_python_threads(values, control):
    def call_repeatedly(seed):
        array = np.full(8, seed, np.float32)
        return all(control.apply(values.sum, array) == 8 * seed for _ in range(2000))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call_repeatedly, range(8)))


def test_gil_is_held_only_for_short_running_functions(control):
    holds_gil = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p)
    assert (control.call_c_function(holds_gil), control.call_c_holding_gil(holds_gil)) == (0, 1)


@pytest.mark.parametrize("kind", [ValueError, FileNotFoundError, NotImplementedError, MemoryError])
def test_error_kind_maps_to_exception_type(control, kind):
    with pytest.raises(kind) as caught:
        control.fail(kind.__name__, "50% wrong\0 ✗")
    assert (type(caught.value), caught.value.args) == (kind, ("50% wrong\0 ✗",))


@pytest.mark.parametrize("kind", ["NoSuchError", "print", "int", "UnicodeDecodeError", ""])
def test_unknown_error_kinds_map_to_runtime_error(control, kind):
    with pytest.raises(RuntimeError, match=f"^{kind}: why$"):
        control.fail(kind, "why")


def test_standard_exceptions_are_translated(control):
    with pytest.raises(IndexError):
        control.get_item([1], 1)


def test_cpp_catches_python_exception(control):
    class Unprintable(Exception):
        def __str__(self):
            raise ValueError

    def raise_error(error):
        raise error

    assert control.catch_error(lambda: raise_error(CustomError(4, "x"))) == ("CustomError", "4: x")
    assert control.catch_error(lambda: raise_error(Unprintable()))[0] == "Unprintable"
    assert control.catch_error(object)[0] == "TypeError"


def test_nested_exception_preserves_identity_and_traceback(control):
    original = CustomError(1, "deep")

    def recurse_and_raise(depth):
        if depth == 0:
            try:
                raise KeyError("first")
            except KeyError:
                raise original  # noqa: B904
        control.apply(recurse_and_raise, depth - 1)

    try:
        raise OSError("being handled meanwhile")
    except OSError:
        with pytest.raises(CustomError) as caught:
            recurse_and_raise(20)
    assert caught.value is original
    assert isinstance(original.__context__, KeyError)
    frames = traceback.extract_tb(original.__traceback__)[1:]
    assert [frame.name for frame in frames] == ["recurse_and_raise", "apply"] * 20 + [
        "recurse_and_raise"
    ]


def test_traceback_includes_cpp_source_line(control):
    with pytest.raises(ValueError) as caught:
        control.apply(lambda _: control.fail("ValueError", "x"), None)
    frames = traceback.extract_tb(caught.value.__traceback__)[1:]
    assert [frame.name for frame in frames] == ["apply", "<lambda>", "fail", "throw_error"]
    assert "throw Error(kind, message)" in frames[-1].line


def test_infinite_recursion_raises(control):
    def recurse(x):
        return control.apply(recurse, x)

    with pytest.raises(RecursionError):
        recurse(0)


def test_sigint_interrupts_polling_function(control):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt) as caught:
            control.wait_for_interrupt()
        assert "wait_for_interrupt" in [frame.name for frame in traceback.extract_tb(caught.tb)]

        with pytest.raises(KeyboardInterrupt):
            control.apply(
                lambda number: (signal.raise_signal(number), time.sleep(5)), signal.SIGINT
            )
    finally:
        signal.signal(signal.SIGINT, previous)


def test_borrowed_tensor_cannot_outlive_callback(control):
    array = np.arange(3.0)
    assert control.lend(lambda x: (x.numpy().sum(), x.read_only), array) == (3, True)
    with pytest.raises(BufferError, match="borrowed from C"):
        control.lend(lambda x: x, array)

    retained = []
    with pytest.raises(BufferError, match="borrowed from C"):
        control.lend(retained.append, array)
    with pytest.raises(ValueError, match="is empty"):
        retained[0].numpy()


def check_retained_view(control, make_view):
    """Overwriting `array` simulates C++ reusing the borrowed memory."""
    for lend in (control.lend, control.lend_writable):
        array, retained = np.arange(12.0).reshape(3, 4), []
        expected = array[::-1, ::2].tolist()
        with pytest.raises(BufferError, match="borrowed from C"):
            lend(lambda x, retained=retained: retained.append(make_view(x)), array[::-1, ::2])
        array[:] = -1
        assert np.asarray(retained[0]).tolist() == expected


@pytest.mark.parametrize(
    "make_view", [ffi.Tensor.numpy, np.asarray, np.from_dlpack, ffi.from_dlpack]
)
def test_retained_view_of_borrowed_tensor_stays_valid(control, make_view):
    check_retained_view(control, make_view)


def test_retained_torch_view_of_borrowed_tensor_stays_valid(control):
    check_retained_view(control, pytest.importorskip("torch").from_dlpack)


def test_borrowed_tensor_returned_by_cpp_stays_valid(control, values):
    check_retained_view(control, values.echo)
    check_retained_view(control, lambda x: values.echo([x])[0])


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.complex128])
def test_writes_to_borrowed_tensor_update_original(control, dtype):
    array = np.zeros((2, 3), dtype)

    def write_tensor(tensor):
        assert tensor.data_ptr() == array.ctypes.data
        tensor.numpy()[2, 0] = 1
        assert np.from_dlpack(tensor)[2, 0] == 1
        array[1, 0] = 1

    control.lend_writable(write_tensor, array.T)
    assert array.tolist() == [[0, 0, 1], [1, 0, 0]]
    for shape in ([], [0, 2]):
        array = np.zeros(shape, dtype)
        control.lend_writable(lambda tensor: tensor.numpy().fill(1), array)
        assert array.all()


def test_function_registry(control):
    @ffi.register("tests.double")
    def double(x):
        return 2 * x

    assert control.call_registered("tests.double", 4) == double(4) == 8
    assert ffi.get_function("tests.double") is double
    assert "tests.double" in ffi.registered_names()
    with pytest.raises(ValueError, match="already registered"):
        ffi.register("tests.double", abs)
    ffi.register("tests.double", control.make_adder(1), replace=True)
    assert ffi.get_function("tests.double")(1) == 2

    ffi.unregister("tests.double")
    for action in ffi.get_function, ffi.unregister:
        with pytest.raises(ValueError, match="no function is registered"):
            action("tests.double")
    with pytest.raises(TypeError, match="callable"):
        ffi.register("tests.number", 3)
    with pytest.raises(TypeError, match="must be a str"):
        ffi.register(double)


def test_class_exposes_fields_and_methods(control):
    counter = control.Counter(5)
    assert isinstance(counter, ffi.Object)
    assert (counter.add(2), counter.count, len(counter), counter.version) == (7, 7, 7, 3)
    counter.label = "né"
    duplicate = counter.copy()
    control.reset(counter)
    assert (counter.count, duplicate.count, duplicate.label) == (0, 7, "né")
    assert type(duplicate) is control.Counter
    assert control.select_larger(counter, duplicate) == duplicate != counter

    with pytest.raises(AttributeError):
        counter.version = 4
    with pytest.raises(AttributeError):
        counter.misspelt = 4
    with pytest.raises(TypeError, match=r"Counter\.count.*expected int, got str"):
        counter.count = "1"
    with pytest.raises(TypeError, match="expected Counter, got Ticker"):
        control.reset(control.Ticker(int))


def test_class_supports_subclassing(control):
    class Stepper(control.Counter):
        def __init__(self):
            super().__init__(10)
            self.step = 3

    stepper = Stepper()
    assert stepper.add(stepper.step) == 13


def test_instance_is_reference_counted_across_languages(values, control):
    before = control.count_live_counters()
    values.retain([control.Counter(4)])
    assert (values.get_retained()[0].count, control.count_live_counters()) == (4, before + 1)
    values.retain(None)
    assert control.count_live_counters() == before


def test_destructor_joins_callback_thread(control):
    ticked = threading.Event()
    ticker = control.Ticker(ticked.set)
    weak_reference = weakref.ref(ticker)
    assert ticked.wait(30)
    del ticker
    assert weak_reference() is None
