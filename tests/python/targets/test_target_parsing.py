"""The three forms of a target, and composite targets."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensmith import TensmithWarning
from tensmith.compiler import targets
from tensmith.compiler.targets import Entry, Kind, Target, parse_target

ARM = {"mtriple": "aarch64-linux-gnu", "mattr": "+neon,+dotprod"}


@pytest.fixture
def extra_kinds(monkeypatch):
    monkeypatch.setitem(targets.KINDS, "gpu", Kind("device", ["arch"]))
    for name, supported_kinds in (("blas", ["gpu"]), ("nets", ["gpu"]), ("dnn", ["llvm"])):
        monkeypatch.setitem(targets.KINDS, name, Kind("backend", supported_kinds=supported_kinds))


@pytest.mark.parametrize(
    "spec",
    [
        "llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+dotprod",
        "  llvm\n --mtriple='aarch64-linux-gnu'\t-mattr=\"+neon,+dotprod\" ",
        "llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+dotprod -mfloat-abi=hard -mabi=lp64",
        json.dumps({"kind": "llvm", **ARM}),
        json.dumps({"kind": "llvm", "tag": "", **ARM, "mattr": ["+neon", "+dotprod"]}),
        {"kind": "llvm", **ARM},
        Target("llvm", ARM),
    ],
)
def test_equivalent_forms_parse_to_same_target(spec):
    assert parse_target(spec) == Target("llvm", ARM)


@pytest.mark.parametrize("name", ["board.json", "board"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_file(directory, name, encoding):
    Path(name).write_text(json.dumps({"kind": "llvm", **ARM}, indent=2), encoding, newline="\r\n")
    assert parse_target(name) == parse_target(Path(name)) == Target("llvm", ARM)


def test_file_does_not_shadow_target_kind(directory):
    Path("native").write_text("not JSON")
    assert parse_target("native") == Target("native", {})


@pytest.mark.parametrize(
    "target, cpu",
    [
        *((f"llvm -mtriple=x86_64-linux-gnu -mcpu={c}", c) for c in ("broadwell", "cascadelake")),
        ('{"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake"}', "skylake"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a55 -mattr=+neon,+dotprod", "cortex-a55"),
        ("board.json", "neoverse-n2"),
    ],
)
def test_each_form_configures_compiler(tvmc, target, cpu):
    Path("board.json").write_text(json.dumps({"kind": "llvm", "mcpu": "neoverse-n2", **ARM}))
    flags = ["--target-llvm-mfloat-abi", "hard", "--target-llvm-mabi=lp64"]
    assert tvmc("compile", "model.onnx", "--target", target, *flags) == (0, "", "")
    assert f"-mcpu={cpu}" in tvmc("inspect", "module.tar").stdout


@pytest.mark.parametrize(
    "hint",
    [
        *("-device=arm_cpu", "-keys=arm_cpu,cpu", "-model=bcm2711", "-libs=cblas", "-jit=orcjit"),
        *("-num-cores=4", "-opt-level=2", "-fast-math", "--fast-math-nnan", "-cl-opt='-a, -b'"),
    ],
)
def test_tvm_hint_is_ignored_with_warning(hint):
    with pytest.warns(TensmithWarning, match=f"-{hint.lstrip('-').partition('=')[0]} has no eff"):
        assert parse_target(f"llvm {hint} -mcpu=znver2") == Target("llvm", {"mcpu": "znver2"})


@pytest.mark.parametrize("library", ["compute-library", "bnns"])
def test_replaced_library_is_ignored_with_warning(library):
    with pytest.warns(TensmithWarning, match=library):
        assert parse_target(f"{library} -offload_concat=0, llvm") == Target("llvm", {})


@pytest.mark.parametrize(
    "spec",
    [
        "nets, blas, gpu -arch=a,b, llvm -mcpu=x",
        "nets,blas,gpu -arch='a,b' ,llvm -mcpu=x",
        "nets, gpu -libs=blas,nets -arch=a,b, llvm -mcpu=x",
        ["nets", {"kind": "blas"}, {"kind": "gpu", "arch": "a,b", "host": "llvm -mcpu=x"}],
    ],
)
def test_composite_target_order(extra_kinds, spec):
    backends = (Entry("nets", {}), Entry("blas", {}))
    expected = Target("gpu", {"arch": "a,b"}, Entry("llvm", {"mcpu": "x"}), backends)
    assert parse_target(spec) == expected == parse_target(str(expected))


def test_overrides_and_separate_host(extra_kinds):
    overrides = {"gpu": {"arch": "new"}, "llvm": {"mcpu": "x"}}
    target = parse_target("gpu -arch=old", overrides, host="llvm")
    assert target == Target("gpu", {"arch": "new"}, Entry("llvm", {"mcpu": "x"}))


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("llvm, llvm", "twice"),
        ("llvm,", "comma"),
        ("llvm native", "commas between"),
        ("-mcpu=skylake", "KIND"),
        ("llvm, gpu", "not a complete target"),
        ("gpu, llvm, native", "not a complete target"),
        ("dnn", "not a complete target"),
        ("llvm, dnn", "before llvm"),
        ("blas, llvm", "works with gpu"),
        ("llvm -mcpu=a -mcpu=b", "two values"),
        ("llvm -march=native", "-march.*-mcpu"),
        ("llvm -mabi=ilp32", "lp64"),
        ("llvm -mfloat-abi=medium", "hard"),
        ('{"mcpu": "skylake"}', '"kind"'),
        ('{"kind": "llvm",}', "JSON.*column"),
        *((kind, "kinds of target are native, llvm") for kind in ("metal", "rocm", "nvptx", "c")),
        ("hexagon", "kinds of target"),
        *((f"{name}, llvm", "plugin") for name in ("vitis-ai", "clml", "mrvl", "ethos-n")),
        ("ethos-u -accelerator_config=ethos-u55-256, cmsis-nn, c", "plugin"),
    ],
)
def test_invalid_target_is_rejected(extra_kinds, tvmc, spec, cause):
    status, _, stderr = tvmc("compile", "model.onnx", f"--target={spec}")
    assert status == 4
    assert re.fullmatch(f"Error: .*{cause}.*\n", stderr)


@given(st.text(min_size=1))
@settings(derandomize=True, deadline=None)
def test_option_values_round_trip_through_text(value):
    target = Target("llvm", {"mcpu": value, "mattr": value})
    assert parse_target(str(target)) == target
