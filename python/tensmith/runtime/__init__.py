"""Loads and runs compiled models and custom ops, without the compiler."""
