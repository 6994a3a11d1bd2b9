"""Builds single-node models of the com.microsoft domain."""

import numpy as np
from onnx import helper


def build_contrib_model(g, operator, *operands, outputs=1, domain="com.microsoft", **attributes):
    model = g.model(*g.node(operator, *operands, outputs=outputs, domain=domain, **attributes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def make_int32(*values):
    return np.array(values, np.int32)
