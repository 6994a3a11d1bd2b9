// Finds the values that a rewrite must not round differently, even in the last bit.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// For each node, whether its last bit can decide a comparison, a sort, a rounding or an integer
// cast. The search ends at GEMMs and transcendental functions, which round in any case.
using RoundingSensitivity = std::vector<bool>;

using SensitivityAwarePass = std::function<ir::Graph(const ir::Graph&, const RoundingSensitivity&)>;

// Like ir::apply_recursively. A body's sensitivity includes the uses of its results outside it.
[[nodiscard]] ir::Graph apply_with_sensitivity(const ir::Graph& graph,
                                               const SensitivityAwarePass& pass);

}  // namespace tensmith::passes
