// Lossy precision reduction, run only on request. Both passes skip depthwise convolutions and
// contractions with a non-constant rhs.
// Needs: scales folded into the weights, and convolutions not yet lowered.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Quantizes weights to symmetric per-channel int8, or, in matmuls, to int4 with a group size of 32.
[[nodiscard]] ir::Graph quantize_weights(const ir::Graph& graph, ir::DType quantized_dtype);

enum class RoundedOperands { kNone, kWeights, kBothOperands };
using RoundingChooser =
    std::function<RoundedOperands(const ir::Graph&, const ir::Node& contraction)>;

// Rounds the operands that `choose` selects to bfloat16. Accumulators stay float32.
[[nodiscard]] ir::Graph round_to_bfloat16(const ir::Graph& graph, const RoundingChooser& choose);

}  // namespace tensmith::passes
