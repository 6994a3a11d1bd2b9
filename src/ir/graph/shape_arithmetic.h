// Evaluates small integer tensors over symbolic sizes, so that the Shape, Gather, Concat and
// Reshape chains of exported models give symbolic shapes and launch no kernel.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"

namespace tensmith::ir {

// Whether shape arithmetic applies to `type`: a small, static integer or bool tensor.
bool is_shape_tensor_type(const TensorType& type);

// The row-major elements of an integer or bool Constant or of a Sizes node.
std::optional<std::vector<SymInt>> get_static_integers(const Node& node);

// The symbolic elements of `node`, if it is small and all its operands' elements are known.
std::optional<std::vector<SymInt>> evaluate_shape_arithmetic(const Graph& graph, const Node& node);

}  // namespace tensmith::ir
