"""Compiles models to native libraries."""

from tensmith.compiler.api import Compilation, compile, compile_with_report

__all__ = ["Compilation", "compile", "compile_with_report"]
