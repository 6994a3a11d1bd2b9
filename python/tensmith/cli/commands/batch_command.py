"""`tensmith batch` and `tensmith feed`."""

import argparse
import hashlib
import importlib
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensmith.cli.common import add_ray_flag, parse_positive_integer
from tensmith.cli.progress import show_progress_bar
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.runtime.model import load

if TYPE_CHECKING:
    from tensmith.batch.encoder import Encoding

_INPUT_FORMATS = {
    **dict.fromkeys((".rec", ".recordio", ".pbr"), "recordio"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_PAYLOADS = {"tfrecord": "example", "recordio": "recordio-protobuf", "text": "csv"}
# The suffixes (the first is used for writing), the framing and the payload.
_OUTPUT_FORMATS = {
    "npy": ((".npy",), None, "raw"),
    "jsonl": ((".jsonl", ".ndjson"), "text", "json"),
    "csv": ((".csv",), "text", "csv"),
    "tfrecord": ((".tfrecord", ".tfrecords"), "tfrecord", "example"),
    "recordio": ((".rec", ".recordio", ".pbr"), "recordio", "recordio-protobuf"),
    "parquet": ((".parquet", ".pq"), None, "arrow"),
}


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("batch", help="stream records through a compiled model")
    parser.set_defaults(handler=_run_batch)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a library or a package from `compile`")
    add("inputs", metavar="INPUT", nargs="+", help="a file, a directory, a pipe, or - for stdin")
    add("-o", "--output", metavar="OUT", required=True, help="a file, a directory, or - for stdout")
    help_text = "the input format; by default, inferred from the file names"
    add("--format", choices=[*_PAYLOADS, "jsonl", "parquet"], help=help_text)
    add("--payload", choices=[*_PAYLOADS.values(), "raw"], help="the encoding of each record")
    help_text = "the framing of multi-part RecordIO records"
    add("--dialect", choices=["dmlc", "sagemaker"], help=help_text)
    help_text = "the input compression"
    add("--compression", choices=["auto", "none", "gzip", "zlib"], default="auto", help=help_text)
    help_text = "skip each input's first record, and take columns by position"
    add("--skip-header", action="store_true", help=help_text)
    add(
        "--feature",
        metavar="INPUT=KEY",
        type=_check_feature,
        action="append",
        default=[],
        help="the feature or the comma-separated columns for an input; may repeat",
    )
    help_text = "comma-separated columns to copy to the output; may repeat"
    add("--passthrough", metavar="COLUMNS", action="append", default=[], help=help_text)
    add("--decimal", choices=["point", "comma"], help="the decimal mark; by default detected")
    help_text = "batch the rows even if the model is not proved to keep them independent"
    add("--independent-rows", action="store_true", help=help_text)
    add("--output-format", choices=list(_OUTPUT_FORMATS), help="by default, inferred from OUT")
    help_text = "the rows per model call; by default, from the model's cost"
    add("--batch-size", type=parse_positive_integer, help=help_text)
    help_text = "the number of records between checkpoints"
    add("--shard-size", type=parse_positive_integer, help=help_text)
    add("--restart", action="store_true", help="discard an earlier job's results")
    add("--threads", type=parse_positive_integer, help="the thread count; by default, one per core")
    add_ray_flag(parser)

    parser = commands.add_parser("feed", help="provide a SageMaker pipe-mode channel locally")
    parser.set_defaults(handler=_run_feed)
    add = parser.add_argument
    add("channel", metavar="CHANNEL")
    add("files", metavar="FILE", nargs="+", help="sent in order in each epoch")
    add("--root", default="/opt/ml", help="the parent directory of input/ and pipe_state/")
    add("--epochs", type=parse_positive_integer, help="the epoch count; by default, unlimited")
    add("--wrap", action="store_true", help="make each file one RecordIO record")


def _check_feature(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected INPUT=KEY, got {text!r}")
    return text


def _get_format_suffix(path: str) -> str:
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in (".gz", ".zlib", ".zz") else suffix


def _list_input_files(paths: Sequence[str], output: str) -> list[str]:
    files = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        names = sorted(name for name in os.listdir(path) if not name.startswith((".", "_")))
        if not names:
            raise FileNotFoundError(f"there are no input files in {path}")
        files += [os.path.join(path, name) for name in names]
    out = os.path.realpath(output)
    for path in files:
        resolved = os.path.realpath(path)
        if (
            output != "-"
            and os.path.isfile(resolved)
            and out in (resolved, os.path.dirname(resolved))
        ):
            raise ValueError(f"--output {output} must not be or contain the input {path}")
    return files


def _detect_input_format(files: Sequence[str]) -> str:
    by_format = {_INPUT_FORMATS.get(_get_format_suffix(path), "tfrecord"): path for path in files}
    if len(by_format) > 1:
        first, second, *_ = by_format.values()
        raise ValueError(f"{first} and {second} have suffixes of different formats; pass --format")
    return next(iter(by_format))


def _detect_output_format(path: str, is_directory: bool, input_format: str) -> str:
    if is_directory or not _get_format_suffix(path):
        return "csv" if input_format == "text" else input_format if is_directory else "jsonl"
    for name, (suffixes, _, _) in _OUTPUT_FORMATS.items():
        if _get_format_suffix(path) in suffixes:
            return name
    supported = ", ".join(suffixes[0] for suffixes, _, _ in _OUTPUT_FORMATS.values())
    raise ValueError(
        f"cannot infer the format of {path}: end it in one of {supported}, or in / for a "
        "directory; or pass --output-format"
    )


def _compute_file_digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def _parse_features(texts: Sequence[str], input_names: Sequence[str]) -> dict[str, list[str]]:
    """The values of --feature for each input. Both names and values may contain '='."""
    values: dict[str, list[str]] = {}
    for text in texts:
        name = max((n for n in input_names if text.startswith(f"{n}=")), key=len, default=None)
        if name is None:
            names = ", ".join(map(repr, input_names))
            raise ValueError(f"the model has no input {text.partition('=')[0]!r}; it has {names}")
        values.setdefault(name, []).append(text[len(name) + 1 :])
    return values


def _choose_encoding(
    arguments: argparse.Namespace, input_format: str
) -> tuple["Encoding", str, bool]:
    """The encoding, the suffix of its format, and whether the output is a directory."""
    from tensmith.batch import outputs
    from tensmith.batch.encoder import Encoding
    from tensmith.records import formats

    out = arguments.output
    is_stream = outputs.is_stream(out)
    is_file = os.path.isfile(out) or (os.path.splitext(out)[1] and not os.path.isdir(out))
    is_directory = not is_stream and not is_file
    output_format = arguments.output_format or _detect_output_format(
        out, is_directory, input_format
    )
    (suffix, *_), framing_name, payload = _OUTPUT_FORMATS[output_format]
    is_gzip = not is_directory and out.lower().endswith(".gz")
    if framing_name is None and (is_gzip or is_stream):
        raise ValueError(
            f"{output_format} can only be written to an uncompressed regular file, or to a "
            "directory"
        )
    if output_format == "parquet":
        importlib.import_module("tensmith.batch.tables")  # Fails now if the extra is missing.
    framing = None if framing_name is None else formats.get_framing(framing_name, arguments.dialect)
    return Encoding(payload, framing, is_gzip), suffix, is_directory


def _get_checkpoint_settings(
    arguments: argparse.Namespace,
    input_format: str,
    payload: str,
    keys: Mapping[str, str],
    encoding: "Encoding",
) -> tuple[object, ...]:
    """The settings that affect results. Checkpoints store the digest, so `released` is fixed."""
    from tensmith.records import formats

    dialect = arguments.dialect or "dmlc"
    if encoding.payload == "recordio-protobuf":
        encoding = encoding._replace(framing=formats.get_framing("recordio", dialect))
    is_stream = input_format in formats.FORMATS
    framing = formats.get_framing(input_format, dialect) if is_stream else input_format
    released = framing, (payload, sorted(keys.items()), tuple(encoding)), arguments.skip_header
    added = arguments.passthrough, arguments.decimal, arguments.independent_rows
    return released + added if any(added) else released


def _warn_about_mixing(group_size: int) -> None:
    calls = f"consecutive groups of {group_size} rows" if group_size > 1 else "one row at a time"
    print(
        f"Warning: the model may mix the rows of a batch, so it is called on {calls}. If its rows "
        "are independent, pass --independent-rows, or compile it again if it is from an earlier "
        "release.",
        file=sys.stderr,
    )


def _run_batch(arguments: argparse.Namespace) -> None:
    from tensmith.batch import columns, job, outputs, sources, text_source, workers
    from tensmith.batch.encoder import Encoder
    from tensmith.batch.runner import Runner
    from tensmith.batch.scorer import Scorer
    from tensmith.records import streams

    start_time = time.monotonic()
    out = arguments.output
    files = _list_input_files(arguments.inputs, out)
    input_format = arguments.format or _detect_input_format(files)
    if arguments.payload and input_format in ("jsonl", "parquet"):
        raise ValueError(f"--payload does not apply to {input_format}")
    payload = arguments.payload or _PAYLOADS.get(input_format, input_format)
    is_table = input_format == payload or (input_format, payload) == ("text", "csv")
    if not is_table and (arguments.passthrough or arguments.decimal):
        raise ValueError("--passthrough and --decimal need CSV, TSV, JSON Lines or Parquet input")
    framing_name = "text" if is_table else input_format
    stream_options = streams.create_options(framing_name, arguments.dialect, arguments.compression)
    encoding, suffix, is_directory = _choose_encoding(arguments, input_format)

    model = load(arguments.model, threads=1)
    runner = Runner(model, arguments.batch_size, arguments.independent_rows)
    passthrough = list(dict.fromkeys(columns.split_names(arguments.passthrough)))
    scorer = Scorer(runner, Encoder(encoding, [spec.name for spec in model.outputs], passthrough))
    column_lists = _parse_features(arguments.feature, list(runner.features))
    keys = {
        name: ",".join(texts) if is_table else texts[-1] for name, texts in column_lists.items()
    }
    batch_size, group_size = runner.batch_size, runner.group_size
    shard_size = arguments.shard_size or batch_size * job.BATCHES_PER_SHARD
    source: sources.Source
    if is_table:
        batch_size = runner.get_table_batch_size(shard_size)
        options = columns.TableOptions(
            runner.features,
            column_lists,
            passthrough,
            encoding.payload,
            arguments.decimal,
            arguments.skip_header,
        )
        if input_format == "parquet":
            from tensmith.batch.tables.parquet import ParquetSource

            source = ParquetSource(options, batch_size)
        else:
            is_json = input_format == "jsonl"
            source = text_source.TextSource(stream_options, options, is_json, group_size)
    else:
        source = sources.RecordSource(
            stream_options,
            payload,
            runner.features,
            keys,
            skip_header=arguments.skip_header,
            group_size=group_size,
        )
    batch_job = job.Job(
        files,
        source,
        model=_compute_file_digest(arguments.model),
        settings=_get_checkpoint_settings(arguments, input_format, payload, keys, encoding),
        batch_size=batch_size,
        shard_size=shard_size,
        group_size=group_size,
    )
    if runner.may_mix_rows:
        _warn_about_mixing(group_size)
    threads = arguments.threads or load(arguments.model).threads
    with outputs.open_output(out, is_directory, suffix) as output:
        start = batch_job.get_start_checkpoint(output, out, arguments.restart)
        if start.shards:
            print(f"Resuming after {start.rows:,} records.", file=sys.stderr)
        if arguments.ray is None:
            pool = workers.start_thread_workers(scorer, threads)
        else:
            pool = workers.start_ray_workers(scorer, arguments.ray, threads)
        progress_bar = show_progress_bar("records", batch_job.total_bytes, start.rows)
        with pool as group, progress_bar as report:
            empty_result = scorer.encode_empty_result()
            rows = batch_job.score_inputs(start, group, output, empty_result, report)
    seconds = time.monotonic() - start_time
    rate = f"{(rows - start.rows) / seconds:,.0f} a second"
    print(f"Scored {rows:,} records in {seconds:.2f} s: {rate}.", file=sys.stderr)


def _run_feed(arguments: argparse.Namespace) -> None:
    from tensmith.records import feeder

    channel, files, wrap = arguments.channel, arguments.files, arguments.wrap
    directories = feeder.register_channel(arguments.root, channel, files, wrap)
    paths = ", ".join(f"{name}={path!r}" for name, path in directories.items())
    print(f"Feeding PipeModeDataset({channel!r}, {paths})", flush=True)
    feeder.feed_channel(directories, channel, files, wrap, arguments.epochs)
