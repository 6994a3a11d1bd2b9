#pragma once

#include "passes/analysis/rounding_sensitivity.h"
#include "passes/common/fold_constants.h"

namespace tensmith::passes {

// The contractions that Winograd convolution and the fast inner product may rewrite. Both combine
// adjacent elements, so they need dense, finite, constant float32 weights, and their kernels fall
// back to direct summation for non-finite or badly scaled data. Both are inexact, so they skip
// fixed-point weights and rounding-sensitive results.
// `get_matrix` reshapes a node's weights to [K, N], or returns an empty Value to skip the node.
std::vector<ir::NodeId> select_eligible_contractions(
    const ir::Graph& graph, const RoundingSensitivity& is_sensitive,
    const std::function<ir::Value(ir::NodeId, ir::Value weights)>& get_matrix,
    const GraphRunner& run);

// Returns the Winograd tile size for a 3x3 convolution, or 0 for direct convolution.
using WinogradChooser = std::function<int(const ir::Graph&, const ir::Node& convolution)>;

// Rewrites stride-1 3x3 convolutions as input transform, batched GEMM and output transform.
// Needs: convolutions not yet lowered.
[[nodiscard]] ir::Graph apply_winograd(const ir::Graph& graph,
                                       const RoundingSensitivity& is_sensitive,
                                       const WinogradChooser& choose_tile_size,
                                       const GraphRunner& run);

}  // namespace tensmith::passes
