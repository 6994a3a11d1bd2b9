"""The fused ops of Mamba models. The build writes _ops.py, which has a typed function for each."""

from mamba_ops._ops import *  # noqa: F403
