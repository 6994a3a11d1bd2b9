"""Leaks, imports and interpreter shutdown, each in a separate process."""

import pytest

LOAD = """
import os, sys, threading, time
import numpy as np
from tensmith import ffi
values, control = map(ffi.load_module, sys.argv[1:])
"""

MIXED_CALLS = """
import ctypes, gc
from tensmith.ffi._core import ArrayFunction

array, text, number = np.ones(4, np.float32), "".join(["é", "x" * 50]), 2**40
model = ArrayFunction(values.collect, ["a", "b"])
def identity(x): return x
def divide(x): return 1 / x
def assert_raises(function, *arguments):
    try:
        function(*arguments)
    except (ArithmeticError, TypeError, ValueError):
        return
    raise AssertionError

def make_mixed_calls():
    values.add(number, 1)
    values.greet(text)
    values.sum(array)
    values.sum(ffi.from_dlpack(array.__dlpack__()))
    np.from_dlpack(values.iota(4))
    values.echo({text: [array, (identity, b"bytes", ffi.Shape([number]))]})
    values.as_dtype("int8")
    control.apply(identity, array)
    control.apply(identity, text)
    control.lend(np.sum, array)
    control.make_adder(1)(2)
    control.Counter(1).copy()
    model(array, b=[1.0])
    ffi.register("leak", identity, replace=True)
    assert_raises(values.collect, array, [identity, object()])
    assert_raises(control.apply, divide, 0)
    assert_raises(control.fail, "ValueError", text)

class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = MallocInfo

def measure_allocations(rounds):
    for _ in range(rounds):
        make_mixed_calls()
    gc.collect()
    watched = array, text, number, identity, divide, array.dtype, ZeroDivisionError
    return list(map(sys.getrefcount, watched)), sys.getallocatedblocks(), mallinfo().counts[7]

# The first pass lets the interpreter's internal tables reach their full size.
before, after = measure_allocations(50_000), measure_allocations(50_000)
assert before[0] == after[0], (before, after)
# One leak per round would be 50,000 blocks, or 1.6 MB.
assert after[1] - before[1] < 500 and after[2] - before[2] < 50_000, (before, after)
assert control.count_live_counters() == 0
"""


def test_repeated_calls_do_not_leak(run_python, values, control):
    run_python(LOAD + MIXED_CALLS, values.__file__, control.__file__)


@pytest.mark.parametrize(
    "script",
    [
        "ffi.register('live', lambda: 0); values.retain([print, np.ones(3), control.Counter(1)])",
        "ticker = control.Ticker(lambda: np.ones(3))",
        "control.tick_until_exit(lambda: np.ones(3))",
        "control.tick_until_exit(lambda: time.sleep(0.2))",
        "threading.Thread(target=control.wait_for_interrupt, daemon=True).start()",
        "def spin():\n  while True: control.apply(lambda x: x, [np.ones(3)])\n"
        "threading.Thread(target=spin, daemon=True).start()",
        "def slow(_):\n  while True: time.sleep(0.001)\n"
        "threading.Thread(target=control.apply, args=[slow, 0], daemon=True).start()",
    ],
)
def test_exit_with_live_callbacks_is_clean(run_python, values, control, script):
    script = f"{LOAD}{script}\ntime.sleep(0.02); print('done')"
    assert run_python(script, values.__file__, control.__file__) == "done\n"


def test_atexit_handler_can_use_callbacks(run_python, values, control):
    script = "import atexit; atexit.register(lambda: control.apply(print, 'late'))" + LOAD
    assert run_python(script, values.__file__, control.__file__) == "late\n"


def test_import_loads_no_optional_modules(run_python):
    script = """
        import sys, numpy
        before = set(sys.modules)
        import tensmith.ffi
        print(*[name for name in set(sys.modules) - before if not name.startswith("tensmith")])
    """
    heavy = {"subprocess", "hashlib", "json", "torch", "tvm_ffi", "onnx"}
    assert not heavy & set(run_python(script).split())


@pytest.mark.parametrize("imports", ["tensmith.ffi, torch", "torch, tensmith.ffi"])
def test_import_order_with_torch(run_python, values, imports):
    pytest.importorskip("torch")
    script = (
        f"import sys, {imports}; print(tensmith.ffi.load_module(sys.argv[1]).sum(torch.ones(3)))"
    )
    assert run_python(script, values.__file__) == "3.0\n"
