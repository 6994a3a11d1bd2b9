// A common view of matmuls and convolutions for the quantization passes.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

class ContractionView {
 public:
  // Whether `node` is an unlowered contraction of 32-bit operands for the GEMM microkernel.
  static bool supports_low_precision_weights(const ir::Graph& graph, const ir::Node& node);

  ContractionView(const ir::Graph& graph, const ir::Node& node);

  const ir::TensorType& type() const { return node_.type; }
  // The K axes of each operand.
  ir::Axes get_lhs_reduction_axes() const;
  ir::Axes get_rhs_reduction_axes() const;
  ir::SymInt get_reduction_extent() const;
  bool is_unbatched_matmul() const { return !is_convolution() && weights_.size() == 2; }
  // Whether consecutive K indices are adjacent channels rather than adjacent pixels.
  bool is_vnni_packable() const { return is_vnni_packable_; }

  // The same contraction with new operands.
  ir::Value rebuild_contraction(ir::Value lhs, ir::Value rhs, ir::DType accumulator_dtype) const;
  // Likewise, with one row of `scales` and optional `zero_points` per `group_size` of K.
  ir::Value rebuild_with_group_scales(ir::Value lhs, ir::Value quantized, int64_t group_size,
                                      ir::Value scales, ir::Value zero_points) const;

  // Makes an rhs-shaped value with K = 1 broadcastable to the result. An lhs-shaped one already is.
  ir::Value broadcast_rhs_to_result(ir::Value x) const;
  // The int32 sums of an 8-bit lhs over K, broadcastable to the result.
  ir::Value compute_lhs_row_sums(ir::Value bytes) const;

 private:
  bool is_convolution() const { return node_.is<ir::Convolution>(); }

  const ir::Node& node_;
  const ir::Shape& weights_;
  bool is_vnni_packable_;
};

}  // namespace tensmith::passes
