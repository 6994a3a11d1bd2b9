"""The engines under comparison. Each compiles an ONNX file to a directory, and loads the result.

The constructor imports the engine's package, which keeps the import out of the timings.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
Runner = Callable[[Inputs], list[NDArray[Any]]]


@dataclass(frozen=True)
class Job:
    onnx_file: Path
    directory: Path
    threads: int
    avx2: bool
    precision: str = "float32"


class Tensmith:
    def __init__(self, job: Job) -> None:
        import tensmith

        self.api, self.job, self.library = tensmith, job, job.directory / "model.so"

    def compile(self) -> None:
        target = "llvm -mcpu=x86-64-v3" if self.job.avx2 else "native"
        options = {"precision": self.job.precision, "threads": self.job.threads}
        self.api.compile(self.job.onnx_file, target, **options).save(self.library)

    def load(self) -> Runner:
        return self.api.load(self.library, self.job.threads).run


class OnnxRuntime:
    """It has no setting that restricts it to AVX2."""

    def __init__(self, job: Job) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.api, self.job, self.optimized = onnxruntime, job, job.directory / "optimized.onnx"
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = job.threads
        self.options.log_severity_level = 3

    def _create_session(self, path: Path) -> Any:
        return self.api.InferenceSession(path, self.options, providers=["CPUExecutionProvider"])

    def compile(self) -> None:
        self.options.optimized_model_filepath = str(self.optimized)
        self.options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "optimized.data"
        )
        self._create_session(self.job.onnx_file)

    def load(self) -> Runner:
        self.options.graph_optimization_level = self.api.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = self._create_session(self.optimized)
        return lambda inputs: session.run(None, inputs)


class OpenVino:
    def __init__(self, job: Job) -> None:
        os.environ["CI"] = "true"  # The only per-process switch that disables its telemetry.
        if job.avx2:
            os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        import openvino

        self.api, self.job = openvino, job

    def compile(self) -> Any:
        """The first call fills the cache, and later ones read it."""
        settings = {
            "CACHE_DIR": str(self.job.directory),
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.job.threads,
            # The default is bfloat16 on CPUs that support it.
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[self.job.precision],
        }
        return self.api.Core().compile_model(str(self.job.onnx_file), "CPU", settings)

    def load(self) -> Runner:
        request = self.compile().create_infer_request()
        return lambda inputs: list(
            request.infer(inputs, share_inputs=True, share_outputs=True).values()
        )


# Keyed by distribution name.
ENGINES = {"tensmith": Tensmith, "onnxruntime": OnnxRuntime, "openvino": OpenVino}
TENSMITH, REFERENCE = "tensmith", "onnxruntime"
