"""Quantizes a model of the suite as ONNX Runtime's manual advises.

Image models get static QDQ with a scale for each channel, and text models dynamic quantization.
"""

import sys
import tempfile
from pathlib import Path

import suite
from onnxruntime import quantization


class ExampleInputReader(quantization.CalibrationDataReader):
    def __init__(self, name: str) -> None:
        self.batches = iter([suite.create_example_inputs(name)])

    def get_next(self) -> object:
        return next(self.batches, None)


def quantize_model(name: str, output: str) -> None:
    weight_type = quantization.QuantType.QInt8
    if suite.MODELS[name].tokens:
        quantization.quantize_dynamic(
            suite.get_onnx_file(name), output, ["MatMul"], per_channel=True, weight_type=weight_type
        )
        return
    with tempfile.TemporaryDirectory() as directory:
        prepared = Path(directory, "prepared.onnx")
        quantization.quant_pre_process(
            suite.get_onnx_file(name), prepared, skip_symbolic_shape=True
        )
        quantization.quantize_static(
            prepared,
            output,
            ExampleInputReader(name),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=weight_type,
        )


if __name__ == "__main__":
    quantize_model(*sys.argv[1:])
