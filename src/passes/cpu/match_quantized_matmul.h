#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// The target's preferred dot-product instructions.
struct DotProductSupport {
  ir::DType lhs_dtype;  // uint8, int8 or int16. The rhs is signed, with the same width.
  bool has_bfloat16;
};

// Folds upcasts and dequantization into contractions. Two 8-bit operands give an integer GEMM,
// whose exact accumulators are then zero-point-corrected and scaled. Other constant weights keep
// their low-precision dtype and are upcast in registers. If `match_float_weights` is false, 16-bit
// weights are left for quantize_weights.
// Needs: constants not yet folded, since folding would dequantize the weights.
[[nodiscard]] ir::Graph match_quantized_matmul(const ir::Graph& graph,
                                               const DotProductSupport& dot_support,
                                               bool match_float_weights);

// The source nodes of the float contractions, if the graph also has an int8 contraction.
std::vector<std::string> find_unquantized_contractions(const ir::Graph& graph);

}  // namespace tensmith::passes
