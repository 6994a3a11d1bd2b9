#pragma once

#include "passes/analysis/rounding_sensitivity.h"

namespace tensmith::passes {

// Algebraic simplification: removes identity operations, turns division by a power of two into
// multiplication, and nests concatenations that share a prefix or suffix.
// Guarantees: results are bit-exact. For floats x + 0 stays, because -0 + 0 is +0.
[[nodiscard]] ir::Graph simplify_graph(const ir::Graph& graph);

// Contracts a float multiply whose only user is an add into an FMA. Doing this in the graph rather
// than in LLVM makes a value that is recomputed in two passes of a kernel round identically;
// otherwise x * s - max(x * s) could be far from zero. Rounding-sensitive adds are skipped.
[[nodiscard]] ir::Graph fuse_multiply_adds(const ir::Graph& graph,
                                           const RoundingSensitivity& is_sensitive);

}  // namespace tensmith::passes
