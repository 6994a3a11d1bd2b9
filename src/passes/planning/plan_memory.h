#pragma once

#include "ir/program/plan.h"

namespace tensmith::passes {

// Static memory planning: assigns storage to each materialized value. Weights are laid out in order
// of use, so that prefetching reaches the next layer. Intermediates with disjoint lifetimes share a
// workspace slot, whose size is the maximum of theirs at run time.
// Needs: insert_copies, and the fusion and layouts of this graph.
[[nodiscard]] ir::MemoryPlan plan_memory(const ir::Graph& graph, const ir::Fusion& fusion,
                                         const ir::Layouts& layouts);

}  // namespace tensmith::passes
