"""The examples at the end of each `--help`."""

_EXAMPLES = {
    "": ["compile model.onnx -o model.so", "run model.so --print-time", "compile --help"],
    "compile": [
        "compile model.onnx -o model.so",
        "compile model.onnx --input-shapes 'data:[1,3,224,224]' --weights int8",
        "compile model.onnx --target 'llvm -mtriple=aarch64-linux-gnu'",
    ],
    "run": ["run model.so -i inputs.npz -o outputs.npz", "run model.so --html profile.html"],
    "tune": [
        "tune model.onnx -o records.jsonl --time-budget 300",
        "compile model.onnx --tuning-records records.jsonl",
    ],
    "batch": ["batch model.so rows.csv -o scores.csv --passthrough id"],
    "feed": ["feed train train.tfrecord --root ml --epochs 2"],
    "check": ["check model.onnx --json"],
    "verify": ["verify model.onnx --against onnxruntime"],
    "inspect": ["inspect model.so --json"],
    "devices": ["devices --check cuda:0"],
    "package": ["package model.so --name classifier --version 1.0.0 -o dist"],
    "new": ["new op my_ops"],
    "ops": ["ops libmy_ops.so"],
    "config": ["config --cflags --ldflags"],
    "stubs": ["stubs kernels.so -o kernels.pyi"],
}


def format_examples(command: str) -> str:
    """`command` is empty for the top-level help."""
    return "\n  tensmith ".join(["examples:", *_EXAMPLES[command]])
