"""The Python form of `tvmc`, for scripts that were written for TVM's.

Each function runs its command, so further keywords are that command's long flags.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray

from tensmith import cli
from tensmith._util.files import atomic_write, check_not_overwritten, read_json
from tensmith.cli import arrays, model_flags, paths, profile_report
from tensmith.cli.commands import compile_command, run_command, tune_command
from tensmith.compiler import compile_with_report
from tensmith.compiler.frontends.onnx import load_model_proto
from tensmith.compiler.frontends.sources import detect_format, require_package

Path = str | os.PathLike[str]

_SAVED_VERSION = 1
_SAVED_SETTINGS, _SAVED_MODEL, _SAVED_WEIGHTS = "model.json", "model", "weights"
# TVM's keywords that are not named as their flags are.
_FLAGS = {
    "cross": "cross_compiler",
    "cross_options": "cross_compiler_options",
    "mod_name": "module_name",
    "pass_context_configs": "pass_config",
    "hostname": "rpc_tracker",
    "tasks_filter": "tasks",
}


class TVMCModel:
    """A model file with its format and shapes. `model_path` names a file from `save`."""

    def __init__(self, model_path: Path | None = None) -> None:
        self.temporary_directory = tempfile.mkdtemp(prefix="tensmith-")
        weakref.finalize(self, shutil.rmtree, self.temporary_directory, ignore_errors=True)
        self.file = os.path.join(self.temporary_directory, _SAVED_MODEL)
        self.settings: dict[str, Any] = {}
        if model_path is not None:
            self._extract_archive(os.fspath(model_path))

    def parse_arguments(self, command: str, settings: Mapping[str, Any]) -> Any:
        """The arguments of a command that takes this model."""
        flags = {_FLAGS.get(key, key): value for key, value in settings.items()}
        for kind, options in (flags.pop("additional_target_options", None) or {}).items():
            flags.update({f"target_{kind}_{key}": value for key, value in options.items()})
        return cli.parse_settings(command, self.file, {**self.settings, **flags})

    def default_tuning_records_path(self) -> str:
        return os.path.join(self.temporary_directory, "tuning_records.jsonl")

    def summary(self, file: Any = None) -> None:
        """Prints the model's graph."""
        arguments = self.parse_arguments("compile", {})
        source = model_flags.load_model_source(arguments)
        result = compile_with_report(
            source, shapes=arguments.input_shapes, listings=["after:import"]
        )
        print(result.listings[0][1], file=file or sys.stdout)

    def save(self, tar_path: Path) -> None:
        """Writes one file that holds the model, all its weights and its shapes."""
        check_not_overwritten(tar_path, self.file, "model")
        with tempfile.TemporaryDirectory(prefix="tensmith-") as directory:
            copy = os.path.join(directory, _SAVED_MODEL)
            if self.settings["model_format"] == "onnx":
                require_package("onnx", "saving an ONNX model")
                import onnx

                model = load_model_proto(self.file)
                onnx.save(model, copy, save_as_external_data=True, location=_SAVED_WEIGHTS)
            else:
                shutil.copyfile(self.file, copy)
            with open(os.path.join(directory, _SAVED_SETTINGS), "w") as settings:
                json.dump({"version": _SAVED_VERSION, "settings": self.settings}, settings)
            with atomic_write(tar_path) as file, tarfile.open(fileobj=file, mode="w") as tar:
                for name in sorted(os.listdir(directory)):
                    tar.add(os.path.join(directory, name), name)

    def _extract_archive(self, path: str) -> None:
        try:
            with tarfile.open(path) as tar:
                members = {member.name: member for member in tar if member.isfile()}
                for name in (_SAVED_SETTINGS, _SAVED_MODEL, *members.keys() & {_SAVED_WEIGHTS}):
                    tar.makefile(members[name], os.path.join(self.temporary_directory, name))
            saved = read_json(os.path.join(self.temporary_directory, _SAVED_SETTINGS))
            if saved["version"] > _SAVED_VERSION:
                raise ValueError(f"{path} was saved by a newer tensmith")
            self.settings = {
                key: saved["settings"][key] for key in ("model_format", "input_shapes")
            }
        except (tarfile.TarError, EOFError, KeyError, TypeError):
            raise ValueError(f"{path} was not written by tensmith's TVMCModel.save") from None


class TVMCPackage:
    """A compiled model on disk."""

    def __init__(self, package_path: Path, owner: TVMCModel | None = None) -> None:
        os.stat(package_path)
        self.package_path = os.fspath(package_path)
        # Keeps alive the temporary directory that may contain the package.
        self._owner = owner


class Times(NamedTuple):
    """In seconds."""

    results: Sequence[float]
    mean: float
    median: float
    max: float
    min: float
    std: float

    def __str__(self) -> str:
        return run_command.format_times(
            run_command.summarize_samples([1000 * s for s in self.results])
        )


class TVMCResult(NamedTuple):
    outputs: dict[str, NDArray[Any]]
    times: Times | None

    def get_output(self, name: str) -> NDArray[Any]:
        return self.outputs[name]

    def save(self, output_path: Path) -> None:
        arrays.write_outputs(os.fspath(output_path), list(self.outputs.values()))

    def format_times(self) -> str:
        return str(self.times or "")

    def __str__(self) -> str:
        return f"{self.format_times()}\nOutput Names:\n {list(self.outputs)}".lstrip()


def load(
    path: Path,
    model_format: str | None = None,
    shape_dict: Mapping[str, Sequence[int]] | None = None,
) -> TVMCModel:
    os.stat(path)
    model = TVMCModel()
    model.file = os.path.abspath(path)
    model.settings = {
        "model_format": model_format or detect_format(path) or "onnx",
        "input_shapes": {name: list(map(int, shape)) for name, shape in (shape_dict or {}).items()},
    }
    model_flags.load_model_source(model.parse_arguments("compile", {}))
    return model


def compile(
    tvmc_model: TVMCModel,
    target: Any = None,
    opt_level: int = 3,
    *,
    package_path: Path | None = None,
    **flags: Any,
) -> TVMCPackage:
    if package_path is None:
        directory = tempfile.mkdtemp(dir=tvmc_model.temporary_directory)
        package_path = os.path.join(directory, "module.tar")
    settings = {"target": target, "opt_level": opt_level, "output": package_path, **flags}
    arguments = tvmc_model.parse_arguments("compile", settings)
    paths.check_output_paths(arguments)
    compile_command.compile_package(arguments)
    return TVMCPackage(package_path, tvmc_model)


def tune(
    tvmc_model: TVMCModel,
    target: Any = None,
    tuning_records: Path | None = None,
    prior_records: Path | None = None,
    *,
    trials: int = 10000,
    **flags: Any,
) -> str:
    """Here `tuning_records` is the file to write. Returns its path."""
    output = os.fspath(tuning_records or tvmc_model.default_tuning_records_path())
    settings = {"target": target, "output": output, "tuning_records": prior_records}
    arguments = tvmc_model.parse_arguments("tune", {**settings, "trials": trials, **flags})
    paths.check_output_paths(arguments)
    tune_command.tune_model(arguments)
    return output


def run(
    tvmc_package: TVMCPackage,
    device: str | None = None,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    **flags: Any,
) -> TVMCResult:
    settings = {_FLAGS.get(key, key): value for key, value in flags.items()}
    settings.update(device=device, repeat=repeat, number=number)
    arguments = cli.parse_settings("run", tvmc_package.package_path, settings)
    paths.check_output_paths(arguments)
    model = run_command.load_model(arguments)
    provided = {}
    if inputs:
        provided = arrays.convert_inputs(
            inputs, model.inputs, "`inputs`", arguments.fill_mode, model.optional_inputs
        )
    filled = arrays.fill_missing_inputs(provided, model.inputs, arguments.fill_mode or "random")
    outputs = {f"output_{i}": output for i, output in enumerate(model.run(filled))}
    if profile_report.is_requested(arguments):
        report = profile_report.profile_model(model, filled, arguments)
        if arguments.profile:
            profile_report.print_report(report)
    if not benchmark:
        return TVMCResult(outputs, None)
    samples = run_command.time_model(model, filled, arguments)
    return TVMCResult(outputs, Times(samples, **run_command.summarize_samples(samples)))
