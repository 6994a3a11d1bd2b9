"""Stateful sessions: outputs bound to the next call's inputs, and append-only KV caches."""

import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tensmith
from support.commands import TVMC, run_command
from support.models import Graph
from support.reference import assert_close

from support import ROOT

STATE = {"x1": "present", "x2": "total"}


def rename_outputs(model, *names):
    for output, name in zip(model.graph.output, names, strict=True):
        model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
    return model


def build_cached_attention():
    """Attention over a KV cache, plus a running sum."""
    g = Graph()
    x, past, total = g.input(["b", "n", 8]), g.input(["b", "past", 8]), g.input(["b", 1, 8])
    present = g.Concat(past, g.Tanh(x), axis=1)
    total = g.Add(total, g.ReduceSum(x, np.array([1])))
    mixed = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(present, perm=[0, 2, 1]))), present)
    return rename_outputs(g.model(g.Add(mixed, total), present, total), "y", "present", "total")


def compute_expected(chunks):
    rows = np.concatenate(chunks, 1).astype(float)
    weights = np.exp(chunks[-1] @ np.tanh(rows).transpose(0, 2, 1))
    return weights / weights.sum(-1, keepdims=True) @ np.tanh(rows) + rows.sum(1, keepdims=True)


def make_chunks(*lengths, batch=2):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((batch, length, 8), np.float32) for length in lengths]


@pytest.fixture(scope="module")
def model():
    return tensmith.compile(build_cached_attention(), state=STATE)


@pytest.mark.parametrize("batch", [1, 3])
def test_session_carries_state(model, batch):
    session, chunks = model.session(), make_chunks(5, 1, 1, 0, 40, *[1] * 60, batch=batch)
    assert [spec.name for spec in (*session.inputs, *session.outputs)] == ["x0", "y"]
    for count, chunk in enumerate(chunks, 1):
        assert_close(session(chunk), compute_expected(chunks[:count]))
    assert_close(session.state["x1"], np.tanh(np.concatenate(chunks, 1)).transpose(1, 0, 2))


def test_direct_call_takes_append_axis_first(model):
    first, second = make_chunks(4, 2)
    past = np.tanh(first).transpose(1, 0, 2).copy()
    y, present, _ = model(second, past, first.sum(1, keepdims=True))
    assert_close(y, compute_expected([first, second]))
    assert_close(present, np.concatenate([past, np.tanh(second).transpose(1, 0, 2)]))


def test_append_only_state_is_not_copied():
    g = Graph()
    present = g.Concat(g.input([2, "past", 8]), g.Tanh(g.input([2, "n", 8])), axis=1)
    compiled = tensmith.compiler.compile_with_report(
        rename_outputs(g.model(present), "present"), state={"x0": "present"}, listings=["loops"]
    )
    assert re.search(r"copy_\d+\(.*unless in place", compiled.listings[0][1])


def test_saved_model_resumes_from_saved_state(model, tmp_path):
    chunks, session = make_chunks(3, 2, 4), model.session()
    session(chunks[0]), session(chunks[1])
    model.save(tmp_path / "model.so")
    for loaded in (tensmith.load(tmp_path / "model.so"), pickle.loads(pickle.dumps(model))):
        assert loaded.state == STATE
        assert_close(loaded.session(session.state)(chunks[2]), compute_expected(chunks))


def test_failed_call_preserves_state(model):
    session, chunks = model.session(), make_chunks(3, 2)
    session(chunks[0])
    with pytest.raises(ValueError, match="x1"):
        session(np.zeros((5, 1, 8), np.float32))
    assert_close(session(chunks[1]), compute_expected(chunks))


def test_truncate_removes_state_rows():
    compiled = tensmith.compile(build_cached_attention(), state={"x1": "present"})
    session, (a, b, c) = compiled.session(), make_chunks(3, 4, 2)
    total = a.sum(1, keepdims=True)
    session(a, total), session(b, total)
    session.truncate(3)
    assert_close(session(c, total)[0], compute_expected([a, c]))
    with pytest.raises(ValueError, match=r"has 5 row\(s\), so it cannot be truncated to 6"):
        session.truncate(6)


def test_sessions_are_independent_and_thread_safe(model):
    shared, (chunk,) = model.session(), make_chunks(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shared(chunk), range(100)))
    assert len(shared.state["x1"]) == 100
    assert_close(model.session()(chunk), compute_expected([chunk]))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"nothing*": "y"}, 'pattern "nothing\\*" matches no input; the inputs are "x0"'),
        ({"x1": "absent"}, 'unknown output "absent"'),
        ({"x0": "y", "x1": "y"}, "twice"),
    ],
)
def test_invalid_state_binding_is_rejected(state, message):
    with pytest.raises(ValueError, match=message):
        tensmith.compile(build_cached_attention(), state=state)


def test_state_type_mismatch_is_rejected():
    g = Graph()
    model = rename_outputs(g.model(g.Transpose(g.input([2, 3]))), "y")
    with pytest.raises(ValueError, match=r"float32\[3, 2\], which does not match state input"):
        tensmith.compile(model, state={"x0": "y"})


def test_invalid_initial_state_is_rejected(model):
    with pytest.raises(ValueError, match="no state 'x0'"):
        model.session({"x0": 0})
    with pytest.raises(TypeError, match='"x1" must be float32 of rank 3'):
        model.session({"x1": np.zeros((1, 2, 8))})
    with pytest.raises(ValueError, match="no state until"):
        _ = model.session().state


def test_tvmc_binds_state(tvmc):
    onnx.save(build_cached_attention(), "cached.onnx")
    tvmc("compile", "cached.onnx", "--state", "x1=present", "--state", "x2=total", "-o", "m.so")
    assert tensmith.load("m.so").state == STATE
    listed = "State    x1 from present, which grows in place\n         x2 from total\n"
    assert listed in tvmc("inspect", "m.so").stdout


def test_cpp_session_api(model, directory):
    model.save("model.so")
    (directory / "main.cpp").write_text(
        """#include <tensmith/session.h>
        #include <cstdio>
        int main() {
          const tensmith::Session session(tensmith::Model::load("model.so"));
          const auto x = tensmith::ffi::Tensor::empty({1, 1, 8}, tensmith::ffi::dtype_of<float>());
          for (const float value : {0.5F, -1.0F, 2.0F}) {
            for (float& element : x.elements<float>()) element = value;
            std::printf("%.8g ", session.run({&x.dl_tensor()}).at(0).elements<float>()[0]);
          }
          std::printf("%ld", session.state(0)->shape[0]);
        }"""
    )
    flags = run_command(*TVMC, "config", "--cflags", "--ldflags").split()
    run_command("c++", "main.cpp", *flags, "-ltensmith_runtime")
    chunks = [np.full((1, 1, 8), value) for value in (0.5, -1, 2)]
    expected = [compute_expected(chunks[:count])[0, 0, 0] for count in (1, 2, 3)]
    assert_close(np.array(run_command("./a.out").split(), np.float32), np.array([*expected, 3]))


@pytest.mark.models
def test_greedy_tokens_match_pytorch(monkeypatch):
    import torch
    import transformers

    monkeypatch.syspath_prepend(ROOT / "apps/generate")
    import generate

    directory = generate.download_checkpoint(generate.DEFAULT_MODEL)
    tokenizer = generate.Tokenizer.from_file(str(directory / "tokenizer.json"))
    prompt = tokenizer.encode(generate.CHAT.format("Tell me a long story about a fox.")).ids
    compiled = tensmith.compile(generate.Decoder(directory).build_model(), state=generate.STATE)
    tokens = [
        token
        for _, token in zip(range(64), generate.generate_greedy(compiled, prompt), strict=False)
    ]
    reference = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    assert logits.argmax(-1).tolist() == tokens


@pytest.mark.models
def test_generate_example_produces_expected_text():
    command = [ROOT / "apps/generate/generate.py", "What is the capital of France?"]
    assert "Paris" in run_command(sys.executable, *command, "--weights", "int4", "--tokens", "20")
