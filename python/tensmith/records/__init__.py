"""Reads and writes streams of records, and decodes them into batches of tensors.

>>> for record in tensmith.records.read("train.tfrecord"):
...     print(len(record))
"""

from tensmith.records.decoding import Feature, Sparse, batches, decode
from tensmith.records.encoding import encode
from tensmith.records.feeder import feeding
from tensmith.records.pipe_mode import PipeModeDataset, PipeModeDatasetException
from tensmith.records.reading import Reader, read
from tensmith.records.writing import Writer, write

__all__ = [
    "Feature",
    "PipeModeDataset",
    "PipeModeDatasetException",
    "Reader",
    "Sparse",
    "Writer",
    "batches",
    "decode",
    "encode",
    "feeding",
    "read",
    "write",
]
