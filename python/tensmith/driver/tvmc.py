"""`tensmith.tvmc` when imported, and the command line when run with `python -m`."""

import sys

from tensmith.cli import main
from tensmith.tvmc import TVMCModel, TVMCPackage, TVMCResult, compile, load, run, tune

__all__ = ["TVMCModel", "TVMCPackage", "TVMCResult", "compile", "load", "run", "tune"]

if __name__ == "__main__":
    sys.exit(main(program="tvmc"))
