"""The implementation of `tensmith batch`, which streams records through a model."""
