// An External node's value is its result 0; further results are Result nodes that read it. The call
// writes all results, so each is live and allocated whenever the External is.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::ir {

inline bool is_external_result(const Graph& graph, const Node& node) {
  return node.is<External>() || (node.is<Result>() && graph[node.operands[0]].is<External>());
}

// The nodes whose storage is written when `id` is computed, ordered by result index.
inline std::vector<NodeId> get_result_nodes(const Graph& graph, NodeId id) {
  std::vector<NodeId> results = {id};
  for (NodeId other = id + 1; graph[id].is<External>() && other < graph.size(); ++other) {
    if (graph[other].is<Result>() && graph[other].operands[0] == id) results.push_back(other);
  }
  return results;
}

}  // namespace tensmith::ir
