"""The implementation of `tensmith.ops`."""
