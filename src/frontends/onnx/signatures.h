// The inputs, outputs and attributes of each operator in each opset. Without this check, a
// converter would silently ignore an input or attribute that it does not read.
#pragma once

#include "frontends/onnx/model.h"

namespace tensmith::onnx {

// Describes the first mismatch between a node of a built-in operator and its signature.
std::optional<std::string> find_signature_mismatch(const Node& node);

// The overload for a node that calls `function`.
std::optional<std::string> find_signature_mismatch(const Node& node, const Function& function);

}  // namespace tensmith::onnx
