"""Buffers and inputs that an exported program updates in place."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.commands import run_command

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, export_program, randn  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", randn(3, 4).T)
        self.register_buffer("count", torch.tensor(1), persistent=False)
        self.register_buffer("sum", torch.zeros(3))

    def forward(self, row):
        self.rows.index_copy_(0, self.count[None], row[None])
        self.count += 1
        self.sum += row
        return self.rows.sum(0) + self.sum


@pytest.fixture(scope="module")
def cache_model():
    return tensmith.compile(export_program(Cache(), randn(3)))


def compare_calls(session, network, inputs):
    for x in inputs:
        with torch.no_grad():
            assert_same(session(x), network(x))


def test_session_initializes_and_resets_to_exported_state(cache_model, tmp_path):
    assert cache_model.state == {name: f"{name}.next" for name in ("rows", "count", "sum")}
    cache_model.save(tmp_path / "model.so")
    for model in (
        cache_model,
        tensmith.load(tmp_path / "model.so"),
        pickle.loads(pickle.dumps(cache_model)),
    ):
        session = model.session()
        for _ in range(2):
            network = Cache()
            assert_same(session.state, dict(network.named_buffers()))
            compare_calls(session, network, randn(3, 3))
            assert_same(session.state, dict(network.named_buffers()))
            with pytest.raises((IndexError, ValueError), match="out of range"):
                session(randn(3))
            session.reset()


def test_direct_call_takes_and_returns_state(cache_model):
    network = Cache()
    actual = cache_model(randn(3), **cache_model.session().state)
    assert_same(actual, [network(randn(3)), *network.buffers()])
    with pytest.raises(TypeError, match=r"model\.session\(\)"):
        cache_model(randn(3))


C_PROGRAM = r"""
#include <stdio.h>
#include "model.h"

int main(void) {
  static int64_t buffers[2][default_model_state_count][6];
  float row[3] = {1, 2, 3}, result[3];
  TensmithInput inputs[default_model_input_count] = {{row, sizeof row, NULL}};
  TensmithOutput outputs[default_model_output_count] = {{result, sizeof result, NULL, 0}};
  const size_t bytes[] = {48, 8, 12};
  TensmithSession* session = default_model_open(1, NULL);
  if (default_model_initialize_state(0, buffers[0][0], 47, NULL) == 0) return 1;
  if (default_model_initialize_state(3, buffers[0][0], 48, NULL) == 0) return 2;
  for (int i = 0; i < default_model_state_count; ++i) {
    buffers[0][i][0] = -1;
    if (default_model_initialize_state(i, buffers[0][i], bytes[i], NULL) != 0) return 3;
  }
  for (int step = 0; step < 2; ++step) {
    for (int i = 0; i < default_model_state_count; ++i) {
      inputs[default_model_states[i][0]] = (TensmithInput){buffers[step][i], bytes[i], NULL};
      outputs[default_model_states[i][1]] =
          (TensmithOutput){buffers[1 - step][i], bytes[i], NULL, 0};
    }
    if (default_model_run(session, inputs, outputs, NULL) != 0) return 4;
    printf("%.9g %.9g %.9g\n", result[0], result[1], result[2]);
  }
  default_model_close(session);
}
"""


def test_c_api_initializes_exported_state(cache_model, directory):
    cache_model.save("model.so")
    Path("model.h").write_text(cache_model.c_header)
    Path("main.c").write_text(C_PROGRAM)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run_command("cc", *flags, "main.c", "-L.", "-Wl,-rpath,$ORIGIN", "-l:model.so")
    network, row = Cache(), torch.tensor([1.0, 2, 3])
    actual = np.loadtxt(run_command("./a.out").splitlines(), np.float32)
    assert_same(actual, torch.stack([network(row), network(row)]))


def test_training_batch_norm_updates_statistics():
    network = nn.Sequential(nn.BatchNorm1d(3))
    program = torch.export.export(network, (randn(4, 3),), dynamic_shapes=({0: Dim.AUTO},))
    session = tensmith.compile(program).session()
    compare_calls(session, network, [randn(4, 3), randn(7, 3)])
    assert_same(session.state, dict(network.named_buffers()))


def test_overwritten_broadcast_and_swapped_buffers():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(3), requires_grad=False)
            for name, value in {"x": 1.0, "older": 2.0, "tiled": 3, "phase": 1j}.items():
                self.register_buffer(name, torch.full((2, 3), value))

        def forward(self, x):
            before = self.older + self.tiled
            self.older.copy_(self.x)
            self.x = x.expand(2, 3) * self.scale.mul_(2)
            self.tiled.copy_(x * 9)
            return before, self.tiled.sum(), self.older, self.phase.mul_(1j).real.clone()

    network = Network()
    model = tensmith.compile(export_program(copy.deepcopy(network), randn(3)))
    assert model.inputs[0].name == "x"
    assert set(model.state) == {"scale", "x_1", "older", "tiled", "phase"}
    compare_calls(model.session(), network, randn(4, 3))


def test_aliased_buffers_are_rejected():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))
            self.register_buffer("head", self.total[:2])

        def forward(self, x):
            self.total.add_(x)
            return self.head * 2

    with pytest.raises(NotImplementedError, match="'total' in place, which shares memory with"):
        tensmith.compile(export_program(Network(), randn(4)))


def test_mutated_tensor_literal_is_not_state():
    model = tensmith.compile(export_program(lambda x: torch.tensor([1.0, 2, 3]).add_(x), randn(3)))
    assert not model.state
    assert_same(model(randn(3)), torch.tensor([1.0, 2, 3]) + randn(3))


def test_mutated_input_is_returned_and_bindable_as_state():
    class Network(nn.Module):
        def forward(self, x, total):
            total.add_(x.relu_())
            return x, total * 2

    program = export_program(Network(), randn(3), torch.zeros(3))
    model, x, total = tensmith.compile(program), randn(3), torch.ones(3)
    assert [spec.name for spec in model.outputs] == ["output_0", "output_1", "total.next"]
    assert_same(model(x, total), [x.relu(), 2 * (x.relu() + 1), x.relu() + 1])
    assert_same([x, total], [randn(3), torch.ones(3)])
    session = tensmith.compile(program, state={"total": "total.next"}).session()
    assert_same([session(x)[1], session(x)[1]], [2 * x.relu(), 4 * x.relu()])


@pytest.mark.models
def test_transformers_static_cache_decodes_in_session():
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 32}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    network = transformers.LlamaForCausalLM(config).eval()
    network.generation_config.cache_implementation = "static"
    tokens = torch.tensor([[3, 9, 4, 20, 7, 1]])
    length = Dim("length", max=7)
    program = torch.export.export(
        TorchExportableModuleWithStaticCache(network, batch_size=1, max_cache_len=8),
        (),
        {"input_ids": tokens[:, :3].clone(), "cache_position": torch.arange(3)},
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
    )
    session = tensmith.compile(program).session()
    expected = network(tokens, use_cache=False).logits
    for start, end in (0, 4), (4, 5), (5, 6):
        actual = session(tokens[:, start:end], torch.arange(start, end))
        assert_same(actual, expected[:, start:end])
