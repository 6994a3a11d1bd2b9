"""Converts models to the inputs of the native frontends."""
