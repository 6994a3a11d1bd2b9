#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Keeps the intermediates of a 16-bit model in float32, where they cannot overflow. As in ONNX
// Runtime, a rounding is removed if it or its consuming cast is implicit; an explicit round trip is
// kept. Graph outputs and loop-carried values stay rounded, as do the operands of GEMMs and
// convolutions in `gemm_dtypes`, which the target multiplies faster.
// Guarantees: no cast is implicit.
[[nodiscard]] ir::Graph elide_rounding(const ir::Graph& graph,
                                       const std::vector<ir::DType>& gemm_dtypes);

}  // namespace tensmith::passes
