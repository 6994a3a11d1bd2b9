"""Verification, profiling, inspection and tuning."""
