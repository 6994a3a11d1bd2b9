"""ONNX Runtime and llama.cpp, each with the form of the decoder that it runs fastest."""

import importlib.util
import json
import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from llama import Decoder

Step = Callable[[np.ndarray], np.ndarray]


class FusedDecoder(Decoder):
    """Uses GroupQueryAttention, which applies rotary embeddings and updates the cache in place."""

    def add_rotary_inputs(self) -> None:
        super().add_rotary_inputs()
        del self.graph.node[:]
        self.add_value_info(self.graph.input, "last", np.int32, [1])
        self.add_value_info(self.graph.input, "length", np.int32, [])

    def add_attention(self, layer: int, queries: str, keys: str, values: str) -> str:
        past, present = self.add_kv_cache(layer)
        return self.add_node(
            "GroupQueryAttention",
            *[queries, keys, values, *past, "last", "length", *self.rotary_tables],
            outputs=[f"attended.{layer}", *present],
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.kv_heads,
            do_rotary=1,
        )


class OnnxRuntime:
    def __init__(self, directory: Path, bits: int, threads: int, _work_directory: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.disable(logging.INFO)
        self.api, self.decoder = onnxruntime, FusedDecoder(directory, np.float32)
        model = self.decoder.build_model()
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        if bits < 32:
            # accuracy_level 4, the fastest, also quantizes the activations to int8.
            quantizer = MatMulNBitsQuantizer(
                model, bits=bits, block_size=32, is_symmetric=True, accuracy_level=4
            )
            quantizer.process()
            model = quantizer.model.model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def create_decoder(self, capacity: int) -> Step:
        binding, length = self.session.io_binding(), 0
        shape = (1, self.decoder.kv_heads, capacity, self.decoder.head_dim)
        binding.bind_output("logits")
        self.caches = []  # A binding does not keep them alive.
        for present in self.session.get_outputs()[1:]:
            cache = self.api.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
            binding.bind_ortvalue_input(present.name.replace("present", "past"), cache)
            binding.bind_ortvalue_output(present.name, cache)
            self.caches.append(cache)

        def run_step(tokens: np.ndarray) -> np.ndarray:
            nonlocal length
            length += tokens.size
            inputs = {"tokens": np.ascontiguousarray(tokens), "last": np.int32([length - 1])}
            inputs["length"] = np.array(length, np.int32)
            for name, value in inputs.items():
                binding.bind_cpu_input(name, value)
            self.session.run_with_iobinding(binding)
            return binding.get_outputs()[0].numpy().copy()

        return run_step


class LlamaCpp:
    """llama-bench uses random tokens, so it needs no vocabulary and returns no logits."""

    @staticmethod
    def is_installed() -> bool:
        return bool(shutil.which("llama-bench") and importlib.util.find_spec("gguf"))

    def __init__(self, directory: Path, bits: int, threads: int, work_directory: Path) -> None:
        import gguf

        self.file, self.threads = work_directory / "model.gguf", threads
        decoder = Decoder(directory)
        config, writer = decoder.config, gguf.GGUFWriter(self.file, "llama")
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(decoder.heads)
        writer.add_head_count_kv(decoder.kv_heads)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_vocab_size(config["vocab_size"])
        writer.add_tokenizer_model("none")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, weights in decoder.weights.items():
            type_name = {32: "F32", 8: "Q8_0", 4: "Q4_0"}[bits if weights.ndim > 1 else 32]
            dtype = gguf.GGMLQuantizationType[type_name]
            quantized = gguf.quants.quantize(weights.astype(np.float32), dtype)
            writer.add_tensor(names.get_name(name, [".weight"]), quantized, raw_dtype=dtype)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def measure_rates(self, prompt_length: int, step_count: int) -> tuple[float, float]:
        def run_llama_bench(*options: object) -> float:
            command = ["llama-bench", "-m", self.file, "-t", self.threads, "-r", 1, "-o", "json"]
            text = subprocess.check_output(
                [*map(str, [*command, *options])], stderr=subprocess.PIPE
            )
            return json.loads(text)[0]["avg_ts"]

        prefill_rate = run_llama_bench("-p", prompt_length, "-n", 0)
        return prefill_rate, run_llama_bench("-p", 0, "-n", step_count, "-d", prompt_length)
