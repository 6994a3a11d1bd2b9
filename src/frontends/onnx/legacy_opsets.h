// The opsets before 7, in which operators did not broadcast as NumPy does.
#pragma once

#include "frontends/onnx/model.h"
#include "ir/graph/graph.h"

namespace tensmith::onnx {

// The minimum opset that the converter of the node's operator supports.
int64_t get_min_opset(const Node& node);

// Reshapes `inputs` so that NumPy broadcasting has the broadcast semantics of `opset`.
ir::Values convert_legacy_broadcast(const Node& node, int64_t opset, ir::Values inputs);

}  // namespace tensmith::onnx
