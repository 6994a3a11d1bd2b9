// Partitions a graph among external backends, which claim the subgraphs that they support.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// The backend of each source node, in model order. An empty name means tensmith's own kernels.
using Placements = std::vector<std::pair<std::string, std::string>>;

// Replaces each claimed subgraph with an External node; earlier backends have priority. Must run
// before convolutions are lowered. Appends the graph's source nodes to `placements`.
[[nodiscard]] ir::Graph offload_subgraphs(const ir::Graph& graph,
                                          const std::vector<std::string>& backends,
                                          const std::string& precision, Placements& placements);

}  // namespace tensmith::passes
