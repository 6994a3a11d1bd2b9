"""DuckDB connections. Queries use file descriptors and column indices, never user text."""

import threading
from typing import Any

import duckdb

_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # Descriptor paths repeat, so a cache would return another file's bytes.
    "enable_external_file_cache": False,
    "temp_directory": "",
    "threads": 1,  # Each worker parses its own batch.
}
_thread_state = threading.local()


def open_connection() -> Any:
    connection = duckdb.connect(config=_CONFIG)
    connection.execute("SET enable_progress_bar = false")  # It would print to standard output.
    return connection


def get_thread_connection() -> Any:
    if not hasattr(_thread_state, "connection"):
        _thread_state.connection = open_connection()
    return _thread_state.connection


def project_table(table: Any, expressions: str) -> Any:
    """Evaluates SQL expressions on each row of an Arrow table."""
    relation = get_thread_connection().from_arrow(table.__arrow_c_stream__())
    return relation.project(expressions).to_arrow_table()


def summarize_error(error: Exception) -> str:
    return str(error).partition("\n")[0]
