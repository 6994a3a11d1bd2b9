#pragma once

#include "passes/analysis/rounding_sensitivity.h"
#include "passes/common/fold_constants.h"

namespace tensmith::passes {

// Folds per-channel scales after a convolution or matmul, such as BatchNorm's, into its constant
// weights, and merges the shifts into one bias. Low-precision weights are unchanged; their scales
// are merged into one. Skips results with several users, non-finite scales, fixed-point weights and
// rounding-sensitive results.
// Needs: folded constants.
[[nodiscard]] ir::Graph fold_scales(const ir::Graph& graph, const RoundingSensitivity& is_sensitive,
                                    const GraphRunner& run);

}  // namespace tensmith::passes
