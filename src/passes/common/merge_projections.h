#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Horizontally fuses matmuls with the same lhs and constant rhs, such as Q, K and V projections. A
// matmul whose epilogue is more than a bias is not merged.
[[nodiscard]] ir::Graph merge_projections(const ir::Graph& graph);

}  // namespace tensmith::passes
