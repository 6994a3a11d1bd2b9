#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// If `x` is a view chain over a graph input, rebuilds it over a copy. Inputs are channels-first,
// whereas layout assignment may reorder a copy.
ir::Value copy_graph_input(ir::Value x);

// Whether the node is a convolution that is vectorized over input channels.
bool prefers_channels_last(const ir::Graph& graph, const ir::Node& node);

// Lowers each convolution to a channels-last implicit GEMM (a contraction over an im2col view), and
// each matmul with N = 1 to a reduction.
// Guarantees: no Convolution remains.
[[nodiscard]] ir::Graph lower_convolutions(const ir::Graph& graph);

}  // namespace tensmith::passes
