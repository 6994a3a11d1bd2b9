// Matches attention: a matmul, row-wise operations on its result, and a second matmul that reduces
// over each row.
#pragma once

#include "ir/program/plan.h"

namespace tensmith::ir {

struct AttentionPattern {
  NodeId qk_matmul;
  NodeId pv_matmul;
  std::vector<NodeId> intermediates;  // Topological order: the nodes between the two matmuls.

  // Index variables of the score matrix: the row axes, then the key axis.
  Index variables;
  // The reductions in `intermediates`, in order, each with the operand index that corresponds to
  // `variables`. Each yields one value per row.
  std::vector<ElementRef> reductions;
};

// Matches the pattern that starts at `qk_matmul`. `users` is graph.compute_users().
std::optional<AttentionPattern> match_attention(const Graph& graph,
                                                const std::vector<std::vector<NodeId>>& users,
                                                NodeId qk_matmul);

}  // namespace tensmith::ir
