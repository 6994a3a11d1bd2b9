"""Compiles each case with the tensmith on PYTHONPATH, and writes its code without names.

It uses only the command line, which every revision has.
"""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tensmith.cli import main as run_tvmc


def normalize_llvm_ir(text: str) -> str:
    """Drops strings and the descriptor's tables, which are not code, and numbers the symbols."""
    text = re.sub(r"(?m)^@[\w.]+ = .*(\bptr\b|\[\d+ x i8\] (c\"|zeroinitializer)).*\n", "", text)
    local_names = re.findall(r"(?m)^(?:define [^@]*)?(@[\w.]+)[ (]", text)
    numbers = {name: f"@{index}" for index, name in enumerate(dict.fromkeys(local_names))}
    library_names = set(re.findall(r"(?m)^declare [^@]*(@[\w.]+)", text))

    def rename_symbol(match: re.Match[str]) -> str:
        return numbers.get(match[0], match[0] if match[0] in library_names else "@data")

    return re.sub(r"@[\w.]+", rename_symbol, text)


def normalize_gpu_source(text: str) -> str:
    for index, name in enumerate(re.findall(r"^KERNEL\(\d+\) (\w+)", text, re.MULTILINE)):
        text = re.sub(rf"\b{name}\b", f"kernel{index}", text)
    return text


def hash_weights(library_path: Path) -> str:
    command = ["readelf", "--hex-dump=.lrodata", str(library_path)]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    return hashlib.sha256(re.sub(rb"(?m)^ *0x\w+", b"", dump)).hexdigest()


def dump_case(arguments: list[str]) -> str:
    is_gpu = any(word.startswith(("cuda", "opencl")) for word in arguments)
    code_format = "source" if is_gpu else "ll"
    with tempfile.TemporaryDirectory() as directory:
        library_path = Path(directory, "model.so")
        options = ["-o", str(library_path), "--dump-code", code_format]
        if status := run_tvmc(["compile", *arguments, *options]):
            return f"tvmc exited with {status}\n"
        code = Path(f"{library_path}.{code_format}").read_text()
        normalize = normalize_gpu_source if is_gpu else normalize_llvm_ir
        return f"{normalize(code)}weights: {hash_weights(library_path)}\n"


if __name__ == "__main__":
    for case_name, case_arguments in json.loads(Path(sys.argv[1]).read_text()).items():
        Path(sys.argv[2], case_name).write_text(dump_case(case_arguments))
