// Converts nodes of custom domains with user-defined operators.
#pragma once

#include "frontends/onnx/converter.h"

namespace tensmith::onnx {

// Returns an empty Converter unless a custom operator is registered for the node.
Converter find_custom_op_converter(const Node& node);

}  // namespace tensmith::onnx
