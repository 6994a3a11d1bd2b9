"""Loads ONNX files, with the compiler's restrictions on external data paths."""

import os
from typing import Any

from tensmith.runtime import libraries


def list_external_files(path: str) -> list[str]:
    """Raises ValueError if the model refers to a file that it may not read."""
    return list(map(os.fsdecode, libraries.load_compiler().list_external_files(os.fsencode(path))))


def load_model_proto(path: str) -> Any:
    """Like onnx.load, which rejects the symbolic links of the Hugging Face cache."""
    import onnx
    from onnx import external_data_helper

    list_external_files(path)
    model = onnx.load(path, format="protobuf", load_external_data=False)
    directory = os.path.dirname(path)
    for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
        location = [entry for entry in tensor.external_data if entry.key == "location"][-1]
        target = os.path.realpath(os.path.join(directory, os.path.normpath(location.value)))
        target_directory, location.value = os.path.split(target)
        external_data_helper.load_external_data_for_tensor(tensor, target_directory)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    onnx.load_external_data_for_model(model, directory)
    return model
