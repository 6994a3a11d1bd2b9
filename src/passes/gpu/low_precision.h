#pragma once

#include "passes/common/fold_constants.h"

namespace tensmith::passes {

struct LowPrecisionOptions {
  ir::DType requested = ir::kFloat32;  // The dtype that GEMM operands may be rounded to.
  bool has_tensor_cores = false;
  bool allow_tf32 = false;
};

// Stores values that only GEMMs read in the requested 16-bit dtype, and restores the weights of a
// 16-bit model to 16 bits. Weights for tensor cores are laid out with K innermost.
// Needs: lowered convolutions and folded constants. Constants must not be folded afterwards.
// Guarantees: GEMM operands are still float32, through upcasts that the kernel elides.
[[nodiscard]] ir::Graph lower_to_low_precision(const ir::Graph& graph,
                                               const LowPrecisionOptions& options,
                                               const GraphRunner& run);

}  // namespace tensmith::passes
