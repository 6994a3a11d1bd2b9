#pragma once

#include "passes/analysis/rounding_sensitivity.h"
#include "passes/common/fold_constants.h"

namespace tensmith::passes {

// Returns the row count of the fast-inner-product microkernel, or 0 for the FMA microkernel.
using FastInnerProductChooser = std::function<int(const ir::Graph&, const ir::Node& contraction)>;

// Selects the fast inner product, which is accurate only for operands of similar magnitude.
// Power-of-two scaling equilibrates the weight rows and normalizes each weight column and input row
// to unit RMS; the epilogue undoes it. Contractions with the same lhs share its scaling.
// Needs: lowered convolutions.
[[nodiscard]] ir::Graph apply_fast_inner_product(const ir::Graph& graph,
                                                 const RoundingSensitivity& is_sensitive,
                                                 const FastInnerProductChooser& choose_tile_rows,
                                                 const GraphRunner& run);

}  // namespace tensmith::passes
