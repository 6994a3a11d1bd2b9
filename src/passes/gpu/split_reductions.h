#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Splits long reductions with few results into two stages. A GPU assigns at most one thread block
// to each result, so a single stage would have low occupancy.
[[nodiscard]] ir::Graph split_reductions(const ir::Graph& graph);

}  // namespace tensmith::passes
