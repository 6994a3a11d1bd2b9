"""Rewrites the generated sections of the manual.

A section is the text between `<!-- generated: NAME ARGUMENTS -->` and `<!-- end -->`, and is the
result of `GENERATORS[NAME](*ARGUMENTS)`.
"""

import argparse
import ast
import collections
import contextlib
import functools
import importlib
import inspect
import io
import json
import re
import runpy
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx.parser
from tensmith import cli
from tensmith.compiler import compile_with_report
from tensmith.runtime import libraries

ROOT = Path(__file__).resolve().parents[1]
SECTION = re.compile(r"(<!-- generated: (.*?) -->\n).*?(?=<!-- end -->)", re.S)
Table = runpy.run_path(str(ROOT / "benchmarks/result_tables.py"))["Table"]

# The names to document in each module; by default, those in its __all__.
PUBLIC_MODULES = {
    "tensmith": "",
    "tensmith.runtime.session": "Session",
    "tensmith.kernel": "",
    "tensmith.ops": "",
    "tensmith.devices": "",
    "tensmith.ffi": "",
    "tensmith.records": "",
    "tensmith.onnx_backend": "Backend BackendRep",
    "tensmith.driver.tvmc": "",
    "tensmith.pytorch.reports": "collect_reports GraphReport Fallback FallbackReason",
    "tensmith.packager": "Project setup",
}
# Other modules of the package use these members, but they are not part of the API.
INTERNAL_MEMBERS = re.compile(
    "_.*|fallback|convert_value|bind_arguments|group_inputs|infer_types|from_streams"
    "|parse_arguments|record_failure|log_new_fallbacks|logged_count"
)
ENVIRONMENT_VARIABLES = {
    "running": {
        "TENSMITH_SKIP_CHECKSUMS": "If 1, loading does not verify a model's checksums",
        "TENSMITH_OP_PATH": "Directories to search for custom op libraries",
        "TENSMITH_BACKEND_PATH": "Directories to search for backends",
        "TENSMITH_DEVICE_PATH": "Directories to search for device plugins",
        "TENSMITH_OPENCL_DEVICE": "Selects the OpenCL devices whose names contain this text",
        "TENSMITH_CACHE_DIR": "The build cache of `ffi.load_inline`",
        "XDG_CACHE_HOME": "Holds that cache if it is not set; by default `~/.cache`",
        "CC CXX CUDACXX": "The compilers of `ffi.load_inline`",
        "CUDA_HOME LD_LIBRARY_PATH": "Where to search for NVRTC, cuBLASLt and cuDNN",
        "TVM_CONFIGS_JSON_DIR": "The directory of configs, whose `default.json` always applies",
    },
    "building": {
        "TENSMITH_RUNTIME_ONLY": "If 1, builds `tensmith-runtime`",
        "TENSMITH_CTEST": "If 1, builds and runs the C++ tests, and makes no wheel if they fail",
        "TENSMITH_SKIP_BUNDLING": "If 1, links to the system's protobuf, fmt and other libraries",
        "TENSMITH_SKIP_CMAKE": "If 1, builds no libraries, for an editable install",
        "CMAKE_ARGS": "Further options for CMake",
        "CMAKE_BUILD_PARALLEL_LEVEL": "The maximum number of build jobs",
    },
    "development": {
        "TENSMITH_MODEL_DIR": "The cache of exported models; by default `~/.cache/tensmith/models`",
        "TENSMITH_TEST_GPU": "The GPU tests' device: `opencl` (default), `cuda` or `simulator`",
        "TENSMITH_RECORD_SAMPLES": "A directory of record files from other projects, for the tests",
    },
}
# Has state, a GEMM and a slow path, so that every pass runs and every report has rows.
SAMPLE_MODEL = """
    <ir_version: 10, opset_import: ["": 21]>
    sample (float[n, 4096] x, float[n, 2] past) => (float[n, 4096] y, float[n, 2] present)
    <float[2, 2] weights = {1, 2, 3, 4}> { y = Atan(x) present = MatMul(past, weights) }
"""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    return Table("", dict.fromkeys(header, ""), escaped).format_markdown()


def wrap_text(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(" ".join(text.split()), 100 - len(indent), break_on_hyphens=False)
    return "".join(f"{indent}{line}\n" for line in lines)


def generate_operators() -> str:
    groups: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for full_name in sorted(libraries.load_compiler().onnx_operators(), key=str.casefold):
        domain, _, name = full_name.rpartition(".")
        groups[domain, "" if domain else name[0]].append(name)
    rows = [
        (f"`{domain}`" if domain else f"Default, {initial}", ", ".join(names))
        for (domain, initial), names in sorted(groups.items())
    ]
    return format_table(("Domain", "Operators"), rows)


def generate_rejected_cases() -> str:
    groups = json.loads((ROOT / "tests/python/frontends/onnx/backend_unsupported.json").read_text())
    rows = [(group["reason"], str(len(group["cases"]))) for group in groups]
    return format_table(("Unsupported", "Cases"), rows)


def generate_benchmark(file_pattern: str, table_name: str) -> str:
    """If `file_pattern` matches several results, their rows are merged into one table."""
    paths = sorted(ROOT.glob(f"benchmarks/results/{file_pattern}.json"))
    runs = [json.loads(path.read_text()) for path in paths]
    setups = [f"`{run['command']}` on {run['hardware']}" for run in runs]
    table = Table(**runs[0]["tables"][table_name])
    if len(runs) == 1:
        is_first_table = table_name == next(iter(runs[0]["tables"]))
        setup = "; ".join(filter(None, [setups[0], is_first_table and runs[0]["software"]]))
        return f"{wrap_text(f'{table.caption} ({setup}):')}\n{table.format_markdown()}"
    table.columns = {table.caption: "", **table.columns}
    table.rows = [
        [setup, *row]
        for setup, run in zip(setups, runs, strict=True)
        for row in run["tables"][table_name]["rows"]
    ]
    return table.format_markdown()


@functools.cache
def parse_definitions(module_name: str) -> dict[str, ast.stmt]:
    """Reads the source, since evaluated annotations vary with Python's and NumPy's versions."""
    path = Path(sys.modules[module_name].__file__ or "")
    if path.suffix != ".py":
        path = path.with_name(f"{module_name.rpartition('.')[2]}.pyi")
    return {x.name: x for x in ast.parse(path.read_text()).body if hasattr(x, "name")}


def iterate_members(cls: type) -> Iterator[ast.stmt]:
    """Yields the statements in the bodies of `cls` and of its base classes in the package."""
    for base in cls.__mro__:
        if base.__module__.startswith("tensmith"):
            yield from getattr(parse_definitions(base.__module__).get(base.__name__), "body", [])


def format_definition(node: ast.stmt, indent: str = "") -> str:
    """Returns a function, a field or a class's header in the syntax of a stub file."""
    if isinstance(node, ast.ClassDef):
        header = f"class {node.name}"
    elif isinstance(node, ast.FunctionDef):
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        header = f"def {node.name}({ast.unparse(node.args)}){returns}"
        if "property" in map(ast.unparse, node.decorator_list):
            header = f"{node.name}: {returns.removeprefix(' -> ')}"
    else:
        return f"{indent}{ast.unparse(node)}\n"
    # Breaks lines only between parameters, by making the other spaces non-breaking.
    header = re.sub(r"(?<!,) | (?!\w+:|\*)", "\0", header)
    text = textwrap.fill(header, 100, initial_indent=indent, subsequent_indent=indent + " " * 8)
    comment = wrap_text(ast.get_docstring(node) or "", indent + "    # ")
    return text.replace("\0", " ") + "\n" + comment


def format_object(value: Any, name: str) -> str:
    node = parse_definitions(value.__module__).get(value.__name__)
    if node is None:  # Created by a factory function.
        return f"def {name}({', '.join(inspect.signature(value).parameters)})\n"
    members = {}
    for member in iterate_members(value) if inspect.isclass(value) else ():
        match = re.search(r"^(?:def )?(\w+)", ast.unparse(member), re.M)
        if match and not isinstance(member, ast.Expr):
            members.setdefault(match[1], member)
    if (ast.get_docstring(node) or "").startswith("Created by"):
        members.pop("__init__", None)
    public = [
        member
        for key, member in members.items()
        if key in ("__init__", "__call__") or not INTERNAL_MEMBERS.fullmatch(key)
    ]
    return format_definition(node) + "".join(format_definition(x, "    ") for x in public)


def generate_python_api() -> str:
    sections = []
    for module_name, listed_names in PUBLIC_MODULES.items():
        module = importlib.import_module(module_name)
        values = {name: getattr(module, name) for name in listed_names.split() or module.__all__}
        entries = [format_object(x, name) for name, x in values.items() if not inspect.ismodule(x)]
        sections.append(f"## {module_name}\n\n```pyi\n{''.join(entries)}```\n")
    return "\n".join(sections)


def format_action(action: argparse.Action) -> tuple[str, str]:
    formatter = argparse.HelpFormatter("")
    metavar = formatter._format_args(action, action.dest.upper())
    usage = " ".join(filter(None, [", ".join(action.option_strings), metavar]))
    meaning = formatter._expand_help(action) if action.help else ""
    if action.default and action.default != argparse.SUPPRESS and "default" not in meaning:
        meaning += f" (default: `{action.default}`)"
    return f"`{usage}`", meaning


def generate_cli() -> str:
    """Describes each flag once: later commands refer to the first one that has it."""
    root, commands = cli._create_parsers("tensmith")
    sections, first_commands = [], {}
    for parser in (root, *commands.values()):
        rows, notes = [], collections.defaultdict(list)
        tvm_actions = [flag.action for flag in parser._tvm_flags]
        for action in parser._actions:
            if action.help == argparse.SUPPRESS or action.dest in (
                "help",
                "command",
                "more_verbose",
            ):
                continue
            row, flags = format_action(action), action.option_strings
            first_command = first_commands.setdefault(row, parser.prog)
            if action in tvm_actions:
                notes["Accepted for TVM, with no effect"].append(f"`{flags[-1]}`")
            elif flags and first_command != parser.prog:
                notes[f"As for `{first_command}`"].append(f"`{flags[-1]}`")
            else:
                rows.append(row)
        sections += [f"## {parser.prog}\n", format_table(("Argument", "Meaning"), rows)]
        sections += [wrap_text(f"{note}: {', '.join(flags)}.") for note, flags in notes.items()]
    return "\n".join(sections)


def format_json_type(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {format_json_type(x)}' for key, x in value.items())}}}"
    if isinstance(value, list):
        # The only lists that the sample model leaves empty are lists of names.
        return f"[{' or '.join(sorted(set(map(format_json_type, value)))) or 'string'}]"
    return {str: "string", bool: "boolean", type(None): "null"}.get(type(value), "number")


def generate_json_output() -> str:
    """Runs each command on the sample model, and describes what it prints."""
    commands = [
        "compile {model} -o {library} --state past=present --print-pass-times --dump-offloads -"
        " --print-ir-after import",
        "run {library} --print-time --print-top 1 --profile --threads 1",
        "inspect {library}",
        "check {unsupported}",
        "check {model}",
        "verify {model} --against unoptimised --precision bfloat16",
    ]
    types: dict[tuple[str, str], str] = {}
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: f"{directory}/{name}.onnx" for name in ("model", "unsupported")}
        for name, operator in ("model", "Atan"), ("unsupported", "Unknown"):
            onnx.save(onnx.parser.parse_model(SAMPLE_MODEL.replace("Atan", operator)), paths[name])
        for command in commands:
            words = [word.format(library=f"{directory}/a.so", **paths) for word in command.split()]
            output = io.StringIO()
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()):
                cli.main([*words, "--json"])
            for key, value in json.loads(output.getvalue()).items():
                types.setdefault((words[0], key), format_json_type(value))
    rows = [[f"`{cell}`" for cell in (*key, value)] for key, value in types.items()]
    return format_table(("Command", "Key", "Type"), rows)


def generate_passes() -> str:
    model = onnx.parser.parse_model(SAMPLE_MODEL)
    pipelines = {}
    for family, options in {
        "CPU": {"target": "llvm -mtriple=x86_64-linux-gnu", "weights": "int8"},
        "GPU": {"target": "opencl"},
    }.items():
        report = compile_with_report(
            model, precision="bfloat16", state={"past": "present"}, **options
        )
        pipelines[family] = dict(report.pass_seconds)
    headers = "\n".join(path.read_text() for path in sorted(ROOT.glob("src/**/*.h")))
    rows = []
    for name in pipelines["CPU"] | pipelines["GPU"]:
        declaration = rf"((?:^//.*\n)+)(?:\[\[nodiscard\]\] )?[\w:]+\s{name}\("
        if match := re.search(declaration, headers, re.M):
            rows.append((f"`{name}`", " ".join(match[1].replace("//", "").split())))
    paragraphs = [
        wrap_text(f"**{family}:** {', '.join(f'`{name}`' for name in names)}.")
        for family, names in pipelines.items()
    ]
    return "\n".join([*paragraphs, format_table(("Pass", "Description"), rows)])


def generate_environment(group: str) -> str:
    documented = " ".join(name for names in ENVIRONMENT_VARIABLES.values() for name in names)
    patterns = ("setup.py", "python/tensmith/**/*.py", "src/**/*.cpp", "benchmarks/*.py")
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for name in re.findall(r'"(TENSMITH_[A-Z_]+)"', path.read_text()):
            if name not in documented.split():
                raise ValueError(f"{path} uses {name}, which ENVIRONMENT_VARIABLES lacks")
    rows = [
        (", ".join(f"`{name}`" for name in names.split()), effect)
        for names, effect in ENVIRONMENT_VARIABLES[group].items()
    ]
    return format_table(("Variable", "Effect"), rows)


GENERATORS: dict[str, Callable[..., str]] = {
    "operators": generate_operators,
    "rejected_cases": generate_rejected_cases,
    "benchmark": generate_benchmark,
    "python_api": generate_python_api,
    "cli": generate_cli,
    "json_output": generate_json_output,
    "passes": generate_passes,
    "environment": generate_environment,
}


def render_page(path: Path) -> str:
    """Returns the text of the page at `path`, with its generated sections up to date."""

    def render_section(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        return match[1] + GENERATORS[name](*arguments)

    return SECTION.sub(render_section, path.read_text())


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(ROOT.glob("docs/*/*.md")):
        page.write_text(render_page(page))
