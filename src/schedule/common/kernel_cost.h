#pragma once

#include "ir/program/plan.h"

namespace tensmith::schedule {

struct KernelCost {
  ir::SymInt operations;
  ir::SymInt cycles;  // On one CPU core.
};

// The cost in vector instructions of computing one element of the node, or of each group member.
int64_t get_node_cost(const ir::Node& node);
int64_t compute_arithmetic_cost(const ir::Graph& graph, const ir::FusionGroup& group);

}  // namespace tensmith::schedule
