"""The models and options whose generated code is compared. None has a user-written schedule."""

import importlib.util
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from support.models import Graph, get_element_type

ROOT = Path(__file__).resolve().parents[2]
TARGETS = {
    "avx2": "llvm -mcpu=znver3",
    "avx512": "llvm -mcpu=znver5",
    "sse2": "llvm -mcpu=generic",
    "portable": "llvm",
    "neon": "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1",
    "opencl": "opencl",
    "cuda": "cuda -arch=sm_90",
}
CPUS, GPUS = ["avx2", "avx512", "neon"], ["opencl", "cuda"]


def build_cnn() -> onnx.ModelProto:
    g = Graph()
    x = g.Relu(g.Conv(g.input([1, 3, 56, 56]), g.random([64, 3, 3, 3]), pads=[1] * 4))
    x = g.Add(x, g.Relu(g.Conv(x, g.random([64, 64, 3, 3]), g.random([64]), pads=[1] * 4)))
    x = g.BatchNormalization(g.Conv(x, g.random([192, 64, 1, 1])), *abs(g.random([4, 192])))
    x = g.Relu(g.Conv(x, g.random([192, 1, 3, 3]), group=192, strides=[2, 2]))
    x = g.MaxPool(g.Conv(x, g.random([40, 192, 1, 1])), kernel_shape=[3, 3])
    return g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.random([40, 10])))


def build_transformer(dtype: type = np.float32) -> onnx.ModelProto:
    g = Graph()
    x = g.input([1, "n", 384], dtype)
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, g.random([384, 384], dtype)), [0, 0, 6, 64]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    y = g.Transpose(g.MatMul(g.Softmax(g.MatMul(q, k)), v), perm=[0, 2, 1, 3])
    y = g.LayerNormalization(g.Add(x, g.Reshape(y, [0, 0, 384])), g.random([384], dtype))
    y = g.MatMul(g.Gelu(g.MatMul(y, g.random([384, 1536], dtype))), g.random([1536, 384], dtype))
    return g.model(y, g.MatMul(g.input([1, 4096], dtype), g.random([4096, 100], dtype)))


def build_quantized_model() -> onnx.ModelProto:
    g = Graph()

    def dequantize_operands(input_shape: list[int | str], weight_shape: list[int]) -> list[str]:
        x = g.DequantizeLinear(g.input(input_shape, np.uint8), 0.1, np.uint8(3))
        return [x, g.DequantizeLinear(g.random(weight_shape, np.int8), 0.3)]

    image = g.Conv(*dequantize_operands([1, 32, 14, 14], [48, 32, 3, 3]), pads=[1] * 4)
    return g.model(
        g.QuantizeLinear(image, 0.7), g.MatMul(*dequantize_operands(["n", 70], [70, 90]))
    )


def build_casts() -> onnx.ModelProto:
    g = Graph(opset=23)
    types = onnx.TensorProto
    targets = [types.FLOAT16, types.BFLOAT16, types.FLOAT8E4M3FN, types.FLOAT8E5M2FNUZ, types.INT4]
    inputs = [g.input(["n"]), g.input(["n"], np.float64)]
    casts = [g.Cast(x, to=target) for x in inputs for target in targets]
    return g.model(
        *casts, *(g.Cast(x, to=get_element_type(np.float32)) for x in casts[: len(targets)])
    )


def build_other_schedules() -> onnx.ModelProto:
    g = Graph()
    x, indices = g.input(["n", 96]), g.input(["n", 4], np.int64)
    return g.model(
        g.TopK(x, [5], outputs=2)[1],
        g.CumSum(x, 1),
        g.ScatterElements(x, indices, g.GatherElements(x, indices, axis=1), axis=1),
        g.Transpose(g.input([64, 80])),
        g.ReduceSum(x),
        g.NonZero(x),
        g.LRN(g.input([1, 8, 5, 5]), size=3),
        g.ConvTranspose(g.input([1, 8, 5, 5]), g.random([8, 4, 3, 3]), auto_pad="SAME_UPPER"),
        g.LSTM(g.input([3, 1, 8]), g.random([1, 32, 8]), g.random([1, 32, 8]), hidden_size=8),
    )


def export_torch_program(path: Path) -> None:
    import torch

    class Network(torch.nn.TransformerEncoderLayer):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return super().forward(x).atan2(x).copysign(x) // 3

    torch.manual_seed(0)
    torch.export.save(torch.export.export(Network(32, 4, 64).eval(), (torch.ones(5, 2, 32),)), path)


def list_cases(directory: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yields a model's path, its targets and its options."""

    def save_model(name: str, model: onnx.ModelProto) -> Path:
        onnx.save(model, directory / f"{name}.onnx")
        return directory / f"{name}.onnx"

    cnn, transformer = (
        save_model("cnn", build_cnn()),
        save_model("transformer", build_transformer()),
    )
    for path in (cnn, transformer):
        yield path, [*CPUS, *GPUS], []
        yield path, ["avx2", "avx512", "cuda"], ["--precision", "bfloat16"]
        yield path, ["avx2"], ["--weights", "int8"]
        yield path, ["avx2", "opencl"], ["-O", "0"]
    yield transformer, CPUS, ["--weights", "int4"]
    yield transformer, ["cuda"], ["--precision", "tf32"]
    yield save_model("float16", build_transformer(np.float16)), ["avx2", *GPUS], []
    yield save_model("quantized", build_quantized_model()), [*CPUS, "sse2", "portable"], []
    yield save_model("casts", build_casts()), [*CPUS, "sse2", *GPUS], []
    yield save_model("other", build_other_schedules()), ["avx2", "opencl"], []
    yield ROOT / "apps/demo/digits.onnx", ["portable"], []
    if importlib.util.find_spec("torch"):
        if not (directory / "torch.pt2").exists():
            export_torch_program(directory / "torch.pt2")
        yield directory / "torch.pt2", ["avx2"], []


def write_cases(directory: Path, pattern: str) -> Path:
    """Writes the models and a JSON file with each case's arguments for `tvmc compile`."""
    directory.mkdir(exist_ok=True)
    cases = {}
    for path, targets, options in list_cases(directory):
        for target in targets:
            name = "-".join([path.stem, target, *(option.strip("-") for option in options)])
            if re.search(pattern, name):
                cases[name] = [str(path), "--target", TARGETS[target], *options]
    (directory / "cases.json").write_text(json.dumps(cases))
    return directory / "cases.json"
