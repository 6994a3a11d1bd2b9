"""The child process that queries a device. Its request and its response are JSON."""

import json
import os
import sys
from typing import Any

import numpy as np

from tensmith.runtime import libraries
from tensmith.runtime.model import load


def _describe_test_model(table: Any, weights: Any) -> dict[str, Any]:
    """softmax(tanh(table[ids] @ weights) @ weights.T), in the ATen frontend's format."""
    rows = [(1, ["n"])]
    steps: list[tuple[str, int, dict[str, Any], dict[str, Any]]] = [
        ("embedding", len(weights), {"weight": "table", "indices": "ids"}, {}),
        ("mm", weights.shape[1], {"self": "step0", "mat2": "weights"}, {}),
        ("tanh", weights.shape[1], {"self": "step1"}, {}),
        ("mm", len(weights), {"self": "step2", "mat2": "transposed"}, {}),
        ("_softmax", len(weights), {"self": "step3"}, {"dim": 1, "half_to_float": False}),
    ]
    nodes = [
        {
            "name": f"step{i}",
            "target": f"aten.{operator}.default",
            "arguments": {k: {"value": v, "result": 0} for k, v in operands.items()} | others,
            "results": [("float32", [rows, [(width, [])]])],
            "working_dtype": "float32",
        }
        for i, (operator, width, operands, others) in enumerate(steps)
    ]
    return {
        "parameters": {"ids": ("int64", [rows])},
        "weights": {"table": table, "weights": weights, "transposed": weights.T.copy()},
        "nodes": nodes,
        "results": {"output": {"value": nodes[-1]["name"], "result": 0}},
    }


def _check_kernels(name: str, index: int) -> bool:
    import tempfile

    from tensmith.compiler import compile
    from tensmith.compiler.frontends.sources import Source

    random = np.random.default_rng(0)
    table = random.standard_normal((10, 40), np.float32)
    weights = random.standard_normal((40, 72), np.float32) / 6
    with tempfile.TemporaryDirectory(prefix="tensmith-") as directory:
        path = f"{directory}/model.so"
        compile(Source("aten", _describe_test_model(table, weights)), name).save(path)
        model = load(path, device=f"{name}:{index}")
    # Sizes repeat, so that graphs are captured and replayed.
    for rows in (1, 77, 77, 77, 0, 1000, 77):
        ids = random.integers(0, len(table), rows)
        expected = np.exp(np.tanh(table[ids].astype(np.float64) @ weights) @ weights.T)
        expected /= expected.sum(1, keepdims=True)
        if not np.linalg.norm(model(ids) - expected) <= 1e-4 * np.linalg.norm(expected):
            raise AssertionError(f"the test model's relative error for {rows} rows exceeds 1e-4")
    try:
        model(np.array([len(table)]))
    except ValueError:
        return True
    raise AssertionError(
        f"the out-of-range index {len(table)} in a kernel must raise ValueError on the host"
    )


def _handle_request(action: str, name: str, library: str, index: int = 0, check: str = "") -> Any:
    runtime = libraries.load_runtime()
    if library and (actual_name := runtime.add_device_plugin(os.fsencode(library))) != name:
        raise OSError(f"cannot load {library}: its device is called {actual_name}, not {name}")
    if action == "describe":
        rows = runtime.describe_devices(name)
        return [(text.decode(errors="replace"), *sizes) for text, *sizes in rows]
    if check == "kernels":
        return _check_kernels(name, index)
    return runtime.check_conformance(name, index, check)


def main() -> None:
    # Redirects a plugin's prints, which would corrupt the response.
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)
        try:
            response = {"result": _handle_request(*json.loads(sys.argv[1]))}
        except Exception as error:
            response = {"error": str(error)}
        json.dump(response, channel)


if __name__ == "__main__":
    main()
