#include "schedule/common/kernel_cost.h"

namespace tensmith::schedule {

int64_t get_node_cost(const ir::Node& node) {
  constexpr int64_t kGatherCost = 8;
  if (const auto* elementwise = node.as<ir::Elementwise>())
    return get_op_info(elementwise->op).cost;
  return node.is<ir::Gather>() ? kGatherCost : node.is_unpadded_view() ? 0 : 1;
}

int64_t compute_arithmetic_cost(const ir::Graph& graph, const ir::FusionGroup& group) {
  int64_t cost = 0;
  for (const ir::NodeId id : group.members) cost += get_node_cost(graph[id]);
  return cost;
}

}  // namespace tensmith::schedule
