"""`tensmith batch` on CSV, TSV, JSON Lines and Parquet."""

import csv
import decimal
import gzip
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensmith
from numpy.testing import assert_array_equal
from support.models import parse_model
from support.record_formats import serve_fifo

pytest.importorskip("duckdb")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

CASES = Path(__file__).with_name("tables")
EXPECTED = json.loads((CASES / "expected.json").read_text())
NAN = float("nan")
SIGNATURES = {
    "vector": "(float[n, 3] x) => (y) { y = Identity(x) }",
    "scalar": "(float[n] x) => (y) { y = Identity(x) }",
    "integer": "(int64[n] x) => (y) { y = Identity(x) }",
    "ragged": "(float[n, t] x) => (y) { y = Identity(x) }",
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The score is age + 1000 * income; the other models return their input."""
    directory = tmp_path_factory.mktemp("libraries")
    sources = {name: parse_model(text) for name, text in SIGNATURES.items()}
    for name, source in {"score": CASES / "score.onnx", **sources}.items():
        tensmith.compile(source).save(directory / f"{name}.so")
    return directory


@pytest.fixture
def batch(tvmc, libraries):
    """Returns standard error, after checking that the exit status agrees with `error`."""

    def run_batch(model, *args, error=None):
        status, _, err = tvmc("batch", libraries / f"{model}.so", *args)
        assert status == (4 if error else 0), err
        assert (error or "Scored") in err
        return err

    return run_batch


def write_input(name, content):
    if isinstance(content, dict):
        pq.write_table(pa.table(content), name)
    else:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def get_file_name(content):
    if isinstance(content, dict):
        return "in.parquet"
    return "in.jsonl" if content[:1] in ("{", b"{") else "in.csv"


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("name", EXPECTED)
def test_sample_files(batch, name):
    if EXPECTED[name] == "error":
        batch("score", CASES / name, "-o", "out.npy", error="column")
        assert not os.path.exists("out.npy")
    else:
        batch("score", CASES / name, "-o", "out.npy")
        assert_array_equal(np.load("out.npy").ravel(), np.array(EXPECTED[name], float))


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - {"header_names_other_columns.csv"}))
def test_skip_header_on_sample_files(batch, name):
    is_error = EXPECTED[name] == "error"
    batch("score", CASES / name, "--skip-header", "-o", "out.npy", error=is_error and "column")
    if not is_error:
        assert_array_equal(np.load("out.npy").ravel(), np.array(EXPECTED[name], float))


@pytest.mark.parametrize(
    ("model", "content", "flags", "expected"),
    [
        ("score", "income\tage\r2\t30\r3\t40", "", [2030, 3040]),
        ("score", "age|income\r\r\n30|2\r\r\n", "", [2030]),
        ("score", "age income\n30 2\n", "", [2030]),
        ("score", "sep=;\nage;income\n30,5;0,125\n1,250;0\n", "", [155.5, 1.25]),
        ("score", "age;income\n1,250;0\n", "--decimal comma", [1.25]),
        ("score", 'age,income\n"30,5",2\n', "", [2030.5]),
        ("score", "age,income,\n30,2\n", "", [2030]),
        ("score", "age,income\n,\n\n30,2\n,\n,\n40,3\n,\n\n", "", [NAN, 2030, NAN, NAN, 3040]),
        (
            "score",
            'a,age,income\n"x\n\n,1,2\n",30,2\n5" disk,40,3\n#c,1,1\n',
            "",
            [2030, 3040, 1001],
        ),
        ("score", b"name,age,income\nRen\xe9,30,2\n", "", [2030]),
        ("score", "age,income\n", "", []),
        ("score", "", "", []),
        ("score", "years,pay\n30,2\n", "--feature age=YEARS --feature income=pay", [2030]),
        ("score", "30,2\n,\n\n40,\n,3\n,\n", "", [2030, NAN, NAN, NAN]),
        ("score", "30,5;2\n40;3\n", "", [2030.5, 3040]),
        ("score", " 30  2\n", "", [2030]),
        ("score", "years,pay\n30,2\n", "--skip-header", [2030]),
        ("score", "0,1\n30,2\n", "--skip-header", [2030]),
        ("score", "income,age\n2,30\n", "--skip-header", [2030]),
        ("score", "# income age\n2 30\n", "--skip-header", [2030]),
        ("score", "a,id,b\n30,7,2\n", "--skip-header --passthrough id", [2030]),
        ("scalar", 'x\n\n1\n\n2\n""\n\n', "", [NAN, 1, NAN, 2, NAN]),
        ("scalar", "1\n\n2\n\n", "", [1, NAN, 2]),
        ("integer", "x\n9007199254740993\n12.0\n", "", [9007199254740993, 12]),
        ("vector", "c,a=,b\n3,1,2\n", "--feature x=a=,b --feature x=c", [1, 2, 3]),
        ("vector", "0,1,2\n3,1,2\n", "--feature x=1,2,0", [1, 2, 3]),
        ("vector", "x_2,x_0,x_1\n3,1,2\n", "", [1, 2, 3]),
        ("vector", "x,y,z\n1,2,3\n", "--skip-header", [1, 2, 3]),
        ("vector", 'id,x\n1,"[1, 2, 3]"\n2,\n', "", [1, 2, 3, NAN, NAN, NAN]),
        ("ragged", "1,2,,\n3\n\n4,5,6\n", "", [1, 2, 3, 4, 5, 6]),
        ("score", '{"Age":30,"income":"2"}\n\n{"income":3," age":40}\n', "", [2030, 3040]),
        (
            "score",
            '{"age":30}\n{"income":null,"age":1}\n{"income":1,"age":1}',
            "",
            [NAN, NAN, 1001],
        ),
        ("vector", '{"x":[1,null,3]}\n{}\n', "", [1, NAN, 3, NAN, NAN, NAN]),
        ("ragged", '{"x":[1,2]}\n{"x":[3]}\n', "", [1, 2, 3]),
        ("integer", '{"x":9007199254740993}\n{"x":true}', "", [9007199254740993, 1]),
        ("score", {"Income ": [2, None], "age": ["30", "40"]}, "", [2030, NAN]),
        ("score", {"income": [True], "age": [decimal.Decimal("30.5")]}, "", [1030.5]),
        ("vector", {"x": [[1, None, 3], None, [4, 5, 6]]}, "", [1, NAN, 3, *[NAN] * 3, 4, 5, 6]),
        ("vector", {"x": [[[1], [2], [3]]]}, "", [1, 2, 3]),
        ("vector", {"c": [3, 6], "a": [1.0, 4], "b": [2, 5]}, "--feature x=a,b,c", range(1, 7)),
        ("ragged", {"x": [[1, 2], [3]]}, "", [1, 2, 3]),
        ("integer", {"x": [9007199254740993]}, "", [9007199254740993]),
    ],
)
def test_values(batch, model, content, flags, expected):
    batch(model, write_input(get_file_name(content), content), "-o", "out.jsonl", *flags.split())
    rows = [row.get("y", row.get("score")) for row in read_jsonl("out.jsonl")]
    assert_array_equal([value for row in rows for value in np.ravel(row)], expected)


@pytest.mark.parametrize(
    ("model", "content", "flags", "error"),
    [
        ("score", "T\n\nage,income\n1,1\n\n2,n/a\n", "", "row 2 (line 6), column 'income': 'n/a'"),
        ("score", "age,income\n1,1\n30\n", "", "row 2 (line 3), column 'income': the row has 1"),
        ("score", "age,income\n30,5,2\n", "", "row 1 (line 2), after column 'income'"),
        ("score", 'age,income,a\n1,1,"x\n2,2,y\n', "", "row 1 (line 2): a quoted cell has no"),
        ("score", "age,income\nyears,USD\n1,1\n", "", "column 'age': 'years' is not a number"),
        ("score", "1,1\nage,income\n1,1\n", "", "row 2 (line 2), column 1: 'age' is not"),
        ("score", "age,AGE,income\n1,2,3\n", "", "columns 1 and 2 both match 'age'"),
        ("score", "age;income\n1,234;2\n", "", "'1,234' is ambiguous"),
        ("score", "age;income\n1.234;2\n", "", "'1.234' is ambiguous"),
        ("score", "age;income\n1.234;2,5\n", "", "'1.234' is not a number with a decimal comma"),
        ("score", "age;income\n1.234,5;2\n", "", "thousands separators"),
        ("score", 'age,income\n"1,234",2\n', "", "'1,234' is not a number with a decimal point"),
        ("score", "age,income\n1e60,2\n", "", "1e60 is out of range"),
        ("score", "age,income\n1,2\n".encode("utf-16"), "", "UTF-16"),
        ("score", "30;2\n30,5\n", "", "row 2 (line 2), column 2: the row has 1 cells"),
        ("score", "a;b\n30,5\n", "--skip-header", "column 2: the row has 1 cells"),
        ("score", "id,a,b\n7,30,\n", "--skip-header", "has 3 columns, but the model's inputs"),
        ("score", "A,1,2\nid,age,income\nz,3,4\n", "", "line 1 contains data"),
        ("vector", "x_0,x_1,x_2,x_3\n1,2,3,4\n", "", "has a column 'x_3'"),
        ("score", "7,30,2\n", "", "the row has 3 cells"),
        ("score", "income,years\n2,30\n", "--skip-header", "has 'income' in column 1"),
        ("score", "30,2\n", "--passthrough id", "has no column 'age'"),
        ("score", "age,income\n1,2\n", "--passthrough id", "has no column 'id'"),
        ("score", "score,age,income\n0,1,2\n", "--passthrough score", "name of an output"),
        ("score", b"id,age,income\n\xe9,1,2\n", "--passthrough id", "'id': the cell is not UTF-8"),
        ("integer", "x\n1\n\n2\n", "", "row 2 (line 3), column 'x': the cell is empty"),
        ("integer", "x\n1.5\n", "", "row 1 (line 2), column 'x'"),
        ("vector", "a,b,c\n1,2,3\n", "", "no column 'x'; it has 'a', 'b', 'c'"),
        ("vector", "x,y,z\n1,2,3\n", "", "--feature x=A,B"),
        ("vector", "a,b\n1,2\n", "--feature x=a,b", "takes 3 values, but --feature lists 2"),
        ("score", '{"age":1,"incme":2}\n', "", "has no column 'income'"),
        ("scalar", '{"x":1}\n{"x":\n', "", "row 2 (line 2): the line is not one valid JSON"),
        ("scalar", '{"x":1}\n[1]\n', "", "row 2 (line 2): the line is not one valid JSON"),
        ("scalar", '{"x":1}\n{"x":1,"X":2}\n', "", "row 2 (line 2), column 'x': the object has"),
        ("scalar", b'{"x":1}\n{"x":"\xe9"}\n', "", "row 2 (line 2): the line is not UTF-8"),
        ("vector", '{"x":[1,2]}\n', "", "row 1 (line 1), column 'x'"),
        ("integer", '{"x":1}\n{}\n', "", "row 2 (line 2), column 'x': the cell is empty"),
        ("integer", {"x": [1, None]}, "", "row 2, column 'x': the cell is empty"),
        ("integer", {"x": [1, 1.5]}, "", "row 2, column 'x': the int64 input 'x' cannot hold 1.5"),
        ("vector", {"x": [[1, 2, 3], [1, 2]]}, "", "row 2, column 'x': the cell has 2 values"),
        ("scalar", {"x": [{"a": 1}]}, "", "not a numeric type"),
        ("scalar", {"x": [1], "X": [2]}, "", "both match 'x'"),
    ],
)
def test_errors(batch, model, content, flags, error):
    name = write_input(get_file_name(content), content)
    batch(model, name, "-o", "out.csv", *flags.split(), error=error)
    assert not os.path.exists("out.csv")


def write_table(name, columns, delimiter=",", **dialect):
    rows = list(zip(*columns.values(), strict=True))
    if name.endswith(".parquet"):
        return write_input(name, columns)
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", newline="") as file:
        if ".jsonl" in name:
            file.writelines(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
        else:
            csv.writer(file, delimiter=delimiter, **dialect).writerows([list(columns), *rows])
    return name


def read_table(path):
    if os.path.isdir(path):
        return [row for part in sorted(Path(path).glob("part-*")) for row in read_table(str(part))]
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pylist()
    if path.endswith(".jsonl"):
        return read_jsonl(path)
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", newline="") as file:
        return [{**row, "y": float(row["y"])} for row in csv.DictReader(file)]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_passthrough_is_verbatim_and_names_are_escaped(batch, suffix, out):
    ids = ["007", "1.50", "", " a ", 'q"q', "a,b", "l1\r\nl2", "NULL", "é\\", "2026-01-02"]
    name = "\"'); DROP TABLE t; -- $.*"
    write_table(f"x=1 a.{suffix}", {name: ["decoy"], "x": [-1]})
    path = write_table(f"x=1 [a]*'.{suffix}", {"x": list(range(len(ids))), name: ids})
    batch("scalar", path, "--passthrough", name, "-o", out)
    assert read_table(out) == [{name: each, "y": index} for index, each in enumerate(ids)]


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_passthrough_keeps_types(batch, name, out):
    columns = {"id": [2**60 + 1, None], "ok": [True, False], "x": [[1, 2, 3], [4, 5, 6]]}
    batch("vector", write_table(name, columns), "--passthrough", "id,ok", "-o", out)
    assert read_table(out) == [
        {"id": 2**60 + 1, "ok": True, "y": [1, 2, 3]},
        {"id": None, "ok": False, "y": [4, 5, 6]},
    ]


def test_csv_output_header_matches_input(batch):
    for content, flags, expected in (
        ("x_0,x_1,x_2\n1,2,3\n", [], "y_0,y_1,y_2\n1,2,3\n"),
        ("x_0,x_1,x_2\n", [], "y_0,y_1,y_2\n"),
        ("x_0,x_1,x_2\n1,2,3\n", ["--skip-header"], "1,2,3\n"),
        ("1,2,3\n", [], "1,2,3\n"),
    ):
        batch("vector", write_input("in.csv", content), "-o", "out.csv", *flags)
        assert Path("out.csv").read_text() == expected
    batch("vector", "in.csv", "-o", "out.parquet")
    assert read_table("out.parquet") == [{"y": [1, 2, 3]}]
    batch("vector", "in.csv", "-o", "out.npy", "--passthrough", "id", error="csv, jsonl or parquet")


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_through_pipe(batch, seed):
    rng = random.Random(seed)
    pieces = ['"', ",", ";", "\t", "|", "\n", "\r\n", " ", "a", "0", "#", "é", "x"]
    ids = ["".join(rng.choices(pieces, k=rng.randrange(6))) + "." for _ in range(200)]
    columns = {"id": ids, "other": ids[::-1], "x": [rng.randrange(999) / 4 for _ in ids]}
    write_table(
        "in.csv",
        dict(rng.sample(list(columns.items()), 3)),
        rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    args = ["--format", "text", "--passthrough", "id", "--batch-size", 8, "--shard-size", 300]
    with serve_fifo("pipe", Path("in.csv").read_bytes()):
        batch("scalar", "pipe", "-o", "out.csv", *args)
    expected = [{"id": each, "y": x} for each, x in zip(ids, columns["x"], strict=True)]
    assert read_table("out.csv") == expected


@pytest.mark.parametrize(
    ("suffix", "out"),
    [("csv.gz", "out.parquet"), ("csv", "out"), ("jsonl", "out.csv.gz"), ("parquet", "out")],
)
def test_job_resumes_within_table(batch, suffix, out):
    ids = [f"{index:03}\n" for index in range(100)]
    first = write_table(f"a.{suffix}", {"id": ids[:70], "x": list(range(70))})
    second = write_table(f"b.{suffix}", {"x": ["bad"], "id": ["?"]})
    args = [first, second, "-o", out, "--passthrough", "id", "--shard-size", 30]
    batch("scalar", *args, error=f"{second}, row 1")
    write_table(second, {"x": list(range(70, 100)), "id": ids[70:]})
    assert "Resuming after 60 records" in batch("scalar", *args)
    assert read_table(out) == [{"id": each, "y": index} for index, each in enumerate(ids)]


@pytest.mark.parametrize(
    "sample",
    [
        b'T\n\nid;age;income\r\n"a\n""";30,5;2\n;;\n',
        b"30,2\n,\n4,\n",
        b'{"age":[1],"income":2}\n' * 2,
    ],
)
def test_mutated_files_are_scored_or_diagnosed(tvmc, libraries, sample):
    rng = random.Random(0)
    for _ in range(30):
        data = bytearray(sample)
        for _ in range(rng.randrange(1, 4)):
            index = rng.randrange(len(data))
            data[index : index + rng.randrange(3)] = rng.choices(b'",;\t \r\n[]{}.0\0\xff', k=1)
        name = write_input(get_file_name(sample), bytes(data))
        status, _, err = tvmc("batch", libraries / "score.so", name, "-o", "out.npy")
        assert status == 0 or err.startswith(f"Error: {name}"), data


def test_corrupt_or_piped_parquet_is_rejected(batch):
    batch("scalar", write_input("in.parquet", "x\n1\n"), "-o", "out.csv", error="as Parquet")
    batch("scalar", "-", "--format", "parquet", "-o", "out.csv", error="not a regular file")


def test_missing_tables_extra(libraries, tmp_path):
    script = "import sys, tensmith.cli; sys.modules['duckdb'] = None; sys.exit(tensmith.cli.main())"
    command = [sys.executable, "-c", script, "batch", libraries / "score.so", "-", "-o", "-"]

    def run_batch(*flags):
        args, text = [*command, "--format", "text", *flags], "age,income\n30,2\n"
        return subprocess.run(args, input=text, capture_output=True, text=True)

    assert "2030" in run_batch("--skip-header").stdout
    assert "pip install 'tensmith[tables]'" in run_batch().stderr
