"""The implementation of `tensmith verify`."""
