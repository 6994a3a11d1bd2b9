"""`tvmc tune`, and the records that `compile` takes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model
from tensmith import tvmc as python_form
from tensmith.compiler import compile_with_report, tuning_records

QUICK = ["--min-repeat-ms", 0, "--number", 2]
TVM_RECORDS = (
    '{"input": ["llvm", "dense", [], {}], "config": {}, "result": [[0.1], 0], "version": 0.2}\n'
    '{"i": [["key", "llvm"], []], "r": [[0.1], 0, 1.0, 0], "v": "v0.6"}\n'
)


@pytest.fixture
def layers(directory):
    """Three tasks, the second of which has two nodes."""
    g = Graph()
    y = g.input([40, 24], name="x")
    for shape in ([24, 48], [48, 48], [48, 48], [48, 100]):
        y = g.Tanh(g.MatMul(y, g.random(shape) / 5))
    model = g.model(y)
    onnx.save(model, "layers.onnx")
    return model


@pytest.fixture
def record(layers):
    """A record that selects the last candidate panel width for the last layer."""
    built = compile_with_report(layers)
    name, _, decisions = built.workloads[2]
    knob, widths, _ = next(d for d in decisions if d[0].startswith("panel"))
    return tuning_records.Record(built.tuning_key, name, {knob: widths[-1]}, 1e-5, 1.5, True)


def format_record(record, **changes):
    return json.dumps({"tensmith_tuning": 1, **record._asdict(), **changes}) + "\n"


def compile_with_records(tvmc, content, *flags):
    """Returns the warnings and the generated loop IR."""
    Path("log").write_bytes(content if isinstance(content, bytes) else content.encode())
    args = ["layers.onnx", "-o", "m.so", "--dump-code", "tir", *flags]
    status, stdout, stderr = tvmc("compile", *args, "--tuning-records", "log")
    assert (status, stdout) == (0, "")
    return stderr, Path("m.so.tir").read_text()


def test_tune_then_compile(tvmc, layers):
    status, stdout, stderr = tvmc("tune", "layers.onnx", "-o", "log", "--trials", 5, *QUICK)
    assert (status, stderr) == (0, "")
    assert all(f"[Task  {task}/ 3]" in stdout for task in (1, 2, 3)) and "GFLOPS" in stdout
    assert [record.confirmed for record in tuning_records.read_records("log")] == [False] * 5 + [
        True
    ] * 3
    check_model(
        layers,
        make_random_inputs(layers),
        compiler=lambda m: tensmith.compile(m, tuning_records="log"),
    )


def test_task_selection(tvmc, layers):
    status, stdout, _ = tvmc("tune", "layers.onnx", "-o", "log", "--task", "list")
    assert status == 0 and "1. float32 matmul 40x48x48 (2 node(s))" in stdout
    assert not Path("log").exists()
    for number, (tasks, names) in enumerate([("0,2", "24x48 48x100"), ("1-", "48x48 48x100")]):
        assert tvmc("tune", "layers.onnx", "-o", number, "--tasks", tasks, "--trials", 0)[0] == 0
        tuned = [record.workload for record in tuning_records.read_records(str(number))]
        assert tuned == [f"float32 matmul 40x{name}" for name in names.split()]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--tasks", "3"], 4, "there is no task 3"),
        (["--tasks", "2-1"], 4, "cannot read the tasks"),
        (["--tasks", "first"], 4, "cannot read the tasks"),
        (["--trials", "-1"], 2, "--trials"),
        (["--timeout", "nan"], 2, "--timeout"),
        (["--rpc-key", "board"], 4, "Ray cluster"),
        (["-o", "layers.onnx"], 4, "would replace the model"),
        (["-o", "model.onnx"], 4, "is not a tuning records file"),
        (["-o", "no/log"], 4, "cannot write no/log"),
        (["--target", "llvm -mtriple=aarch64-linux-gnu"], 4, "cannot run this model"),
    ],
)
def test_invalid_flags_are_rejected(tvmc, layers, flags, status, message):
    result = tvmc("tune", "layers.onnx", "-o", "log", *flags)
    assert result.status == status and message in result.stderr
    assert onnx.load("layers.onnx") == layers and not Path("log").exists()


def test_tvm_search_flags_are_accepted(tvmc, layers):
    flags = ["--tuner", "xgb_rank", "--enable-autoscheduler", "--num-cores", 8, "--parallel", 2]
    status, _, stderr = tvmc("tune", "layers.onnx", "-o", "log", "--time-budget", 0, *flags)
    assert status == 0 and stderr.count("has no effect") == 4


def test_dynamic_sizes_come_from_inputs_or_warn(tvmc):
    args = ["tune", "model.onnx", "-o", "log", "--trials", 1, *QUICK]
    status, _, stderr = tvmc(*args)
    assert status == 0 and "tuning for batch = 1" in stderr
    np.savez("in.npz", x=np.ones((9, 8), np.float32))
    assert tvmc(*args, "-i", "in.npz")[::2] == (0, "")


def test_model_without_matmuls_has_no_tasks(tvmc):
    g = Graph()
    onnx.save(g.model(g.Relu(g.input([4]))), "relu.onnx")
    status, stdout, _ = tvmc("tune", "relu.onnx", "-o", "log")
    assert status == 0 and "0 of 0" in stdout and Path("log").read_text() == ""


def test_killed_run_preserves_trials(tvmc, layers):
    args = ["tune", "layers.onnx", "-o", "log", "--candidates", "9", "--min-repeat-ms", "100"]
    with subprocess.Popen([sys.executable, "-m", "tensmith", *args]) as child:
        while child.poll() is None and not (Path("log").exists() and Path("log").stat().st_size):
            time.sleep(0.01)
        child.send_signal(signal.SIGKILL)
    first = tuning_records.read_records("log")
    assert first and "did not finish" in compile_with_records(tvmc, Path("log").read_text())[0]

    with open("log", "a") as file:
        file.write('{"tensmith_tuning": 1, "targ')
    assert tvmc("tune", "layers.onnx", "-o", "log", "--trials", 6, *QUICK).status == 0
    with pytest.warns(UserWarning, match="ignoring 1 line"):
        both = tuning_records.read_records("log")
    assert both[: len(first)] == first and len(both) == len(first) + 6 + 3


def test_prior_records_are_copied_to_output(tvmc, record):
    Path("old").write_text(format_record(record))
    args = ["tune", "layers.onnx", "--tasks", 0, "--trials", 0, "--tuning-records"]
    assert tvmc(*args, "old", "-o", "new")[::2] == (0, "")
    assert record in tuning_records.read_records("new")
    assert "does not exist" in tvmc(*args, "absent", "-o", "new").stderr


def test_best_confirmed_record_is_selected(tvmc, record):
    _, untuned = compile_with_records(tvmc, "")
    warnings, tuned = compile_with_records(tvmc, format_record(record))
    assert warnings == "" and tuned != untuned
    competitors = format_record(record, choices={}, speedup=1.2) + format_record(
        record, choices={}, speedup=9, confirmed=False
    )
    for content in (
        format_record(record) + competitors,
        competitors + format_record(record, added_later=[1]).strip(),
        "\n" + competitors + "\ufeff" + format_record(record).replace("\n", "\r\n\r\n"),
    ):
        assert compile_with_records(tvmc, content) == ("", tuned)


def test_inapplicable_records_produce_warning(tvmc, record):
    _, untuned = compile_with_records(tvmc, "")
    for content, reason in [
        (TVM_RECORDS, "`tvmc tune`"),
        (format_record(record, tensmith_tuning=2), "later version"),
        (format_record(record, target="another"), "are for 'another'"),
        (format_record(record, workload="another"), "another model"),
        (b"\xff\x00" + b"[" * 100_000, "not tuning records"),
    ]:
        warnings, loops = compile_with_records(tvmc, content)
        assert reason in warnings and loops == untuned
    status, _, stderr = tvmc("compile", "layers.onnx", "--tuning-records", "absent")
    assert status == 0 and "absent does not exist" in stderr


def test_malformed_record_fields_do_not_fail_compilation(tvmc, record):
    [knob] = record.choices
    invalid_values = [
        None,
        -1,
        0,
        10**400,
        float("nan"),
        "",
        "\ud800",
        "\0",
        [],
        {},
        {knob: 16},
        True,
    ]
    invalid_values += [{knob: "\udfff"}, {knob: "-16"}, {"{}\0": "{"}]
    content = "".join(
        format_record(record, **{key: value}) for key in record._fields for value in invalid_values
    )
    assert "not tuning records" in compile_with_records(tvmc, content)[0]
    check_model(
        model := onnx.load("layers.onnx"),
        make_random_inputs(model),
        compiler=lambda _: tensmith.load("m.so"),
    )


def test_python_api(layers, capsys):
    model = python_form.load("layers.onnx")
    path = python_form.tune(model, "native", trials=2, number=2, min_repeat_ms=0, tasks_filter="1")
    assert python_form.tune(model, tuning_records="log", prior_records=path, trials=0) == "log"
    assert len(tuning_records.read_records(path)) == 3
    package = python_form.compile(model, "native", tuning_records="log")
    assert python_form.run(package).get_output("output_0").shape == (40, 100)
