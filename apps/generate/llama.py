"""Writes a Llama checkpoint from Hugging Face as an ONNX decoder with a KV cache."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 - registers bfloat16 with NumPy.
import numpy as np
import onnx
from safetensors.numpy import load_file

STATE = {"past.*": "present.*"}


class Decoder:
    """Takes `tokens` [1, count], and returns the next token's `logits` [1, 1, vocabulary]."""

    def __init__(self, directory: Path, dtype: type | None = None) -> None:
        """Weights are stored as `dtype`, or else in the checkpoint's. The arithmetic is float32."""
        self.config = config = json.loads((directory / "config.json").read_text())
        if config["model_type"] != "llama" or config.get("rope_scaling"):
            raise ValueError("model_type must be 'llama', without rope_scaling")
        self.weights = load_file(directory / "model.safetensors")
        if any(name.endswith(".bias") for name in self.weights):
            raise ValueError("only Llama models without biases are supported")
        self.dtype = dtype
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_dim = config.get("head_dim") or config["hidden_size"] // self.heads
        self.graph = onnx.GraphProto(name="llama")

    def build_model(self) -> onnx.ModelProto:
        self.add_value_info(self.graph.input, "tokens", np.int64, [1, "count"])
        self.add_value_info(
            self.graph.output, "logits", np.float32, [1, 1, self.config["vocab_size"]]
        )
        self.add_rotary_inputs()
        table = self.weights["model.embed_tokens.weight"]
        x = self.cast_to_float32(self.add_node("Gather", self.add_weights(table), "tokens"))
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}."
            y = self.add_rms_norm(x, name + "input_layernorm")
            y = self.add_attention(
                layer, *(self.add_linear(y, f"{name}self_attn.{p}_proj") for p in "qkv")
            )
            x = self.add_node("Add", x, self.add_linear(y, name + "self_attn.o_proj"))
            y = self.add_rms_norm(x, name + "post_attention_layernorm")
            gate, up = (self.add_linear(y, f"{name}mlp.{part}_proj") for part in ("gate", "up"))
            y = self.add_node("Mul", self.add_node("Mul", gate, self.add_node("Sigmoid", gate)), up)
            x = self.add_node("Add", x, self.add_linear(y, name + "mlp.down_proj"))
        last = self.add_rms_norm(self.add_node("Gather", x, np.array([-1]), axis=1), "model.norm")
        head = "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        self.add_node("Identity", self.add_linear(last, head), outputs=["logits"])
        opsets = [onnx.helper.make_opsetid("", 23)]
        return onnx.helper.make_model(self.graph, opset_imports=opsets, ir_version=11)

    def add_rotary_inputs(self) -> None:
        frequencies = self.config["rope_theta"] ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), frequencies)
        self.rotary_tables = [
            self.add_constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)
        ]
        past = self.add_node("Squeeze", self.add_node("Shape", "past.0.key", start=2, end=3))
        count = self.add_node("Squeeze", self.add_node("Shape", "tokens", start=1))
        positions = self.add_node("Range", past, self.add_node("Add", past, count), np.array(1))
        self.positions = self.add_node("Unsqueeze", positions, np.array([0]))

    def add_attention(self, layer: int, queries: str, keys: str, values: str) -> str:
        past, present = self.add_kv_cache(layer)
        queries, keys = (
            self.add_node(
                "RotaryEmbedding", x, *self.rotary_tables, self.positions, num_heads=heads
            )
            for x, heads in ((queries, self.heads), (keys, self.kv_heads))
        )
        heads = {"q_num_heads": self.heads, "kv_num_heads": self.kv_heads}
        inputs, outputs = [queries, keys, values, "", *past], [f"attended.{layer}", *present]
        return self.add_node("Attention", *inputs, outputs=outputs, is_causal=1, **heads)

    def add_kv_cache(self, layer: int) -> tuple[list[str], list[str]]:
        past, present = ([f"{x}.{layer}.key", f"{x}.{layer}.value"] for x in ("past", "present"))
        groups = (self.graph.input, past, "past"), (self.graph.output, present, "total")
        for value_infos, names, length in groups:
            for name in names:
                self.add_value_info(
                    value_infos, name, np.float32, [1, self.kv_heads, length, self.head_dim]
                )
        return past, present

    def add_linear(self, x: str, name: str) -> str:
        return self.add_node(
            "MatMul", x, self.cast_to_float32(self.add_weights(self.weights[name + ".weight"].T))
        )

    def add_rms_norm(self, x: str, name: str) -> str:
        scale = self.weights[name + ".weight"].astype(np.float32)
        return self.add_node("RMSNormalization", x, scale, epsilon=self.config["rms_norm_eps"])

    def add_weights(self, weights: np.ndarray) -> str:
        return self.add_constant(weights.astype(self.dtype or weights.dtype))

    def cast_to_float32(self, x: str) -> str:
        return (
            x if self.dtype is np.float32 else self.add_node("Cast", x, to=onnx.TensorProto.FLOAT)
        )

    def add_constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add_node(self, op_type: str, *inputs: str | np.ndarray, outputs=None, **attributes) -> str:
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        outputs = outputs or [f"{op_type}{len(self.graph.node)}"]
        self.graph.node.append(onnx.helper.make_node(op_type, names, outputs, **attributes))
        return outputs[0]

    @staticmethod
    def add_value_info(value_infos, name: str, dtype: type, shape: list) -> None:
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        value_infos.append(onnx.helper.make_tensor_value_info(name, element_type, shape))
