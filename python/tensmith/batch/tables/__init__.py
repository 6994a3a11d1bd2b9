"""Tables with named columns, through DuckDB and Arrow: the `tables` extra."""

import importlib

try:
    for _name in ("duckdb", "pyarrow"):
        importlib.import_module(_name)
except ImportError as error:
    raise ModuleNotFoundError(
        "tables with named columns, JSON Lines input and Parquet need DuckDB and PyArrow: "
        "pip install 'tensmith[tables]'",
        name=error.name,
    ) from error
