#include "passes/cpu/reduce_precision.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/quantization/quantization.h"
#include "passes/analysis/quantization_pattern.h"
#include "passes/common/fold_constants.h"
#include "passes/cpu/contraction_view.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

using ContractionRewriter =
    std::function<Value(const ir::Node&, const ContractionView&, const Values& operands)>;

Graph rewrite_contractions(const Graph& graph, const ContractionRewriter& rewriter) {
  const std::vector<bool> is_constant = find_constant_nodes(graph);
  return graph.rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    if (node.type.dtype != ir::kFloat32 ||
        !ContractionView::supports_low_precision_weights(graph, node) || is_constant[id] ||
        !is_constant[node.operands[1]])
      return Value();
    return rewriter(node, ContractionView(graph, node), operands);
  });
}

// A non-finite scale makes the results NaN, regardless of the quantized values.
Value quantize_symmetric(Value weights, Value scales, DType dtype) {
  return quantize(weights / where(equal(scales, 0), 1, scales), {}, dtype);
}

Value quantize_per_channel(const ContractionView& contraction, Value lhs, Value weights) {
  const Value scales = reduce(ScalarOp::kMax, abs(weights), contraction.get_rhs_reduction_axes()) /
                       Scalar::highest(ir::kInt8).to_double();
  return contraction.rebuild_contraction(lhs, quantize_symmetric(weights, scales, ir::kInt8),
                                         ir::kFloat32) *
         contraction.broadcast_rhs_to_result(scales);
}

Value quantize_per_group(const ContractionView& contraction, Value lhs, Value weights,
                         DType dtype) {
  constexpr int64_t kGroupSize = 32;
  const SymInt count = ceil_div(weights.extent(0), kGroupSize);
  const SymInt& columns = weights.extent(1);
  const Value groups =
      reshape(pad_to_shape(weights, {count * kGroupSize, columns}), {count, kGroupSize, columns});
  // The range is asymmetric, so its minimum maps to the weight of largest magnitude.
  const Value high = reduce(ScalarOp::kMax, groups, {1});
  const Value low = reduce(ScalarOp::kMin, groups, {1});
  const Value scales =
      cast(where(high > -low, high, low) / Scalar::lowest(dtype).to_double(), ir::kBFloat16);
  const Value quantized =
      flatten_to_matrix(quantize_symmetric(groups, cast(scales, ir::kFloat32), dtype), 2);
  return contraction.rebuild_with_group_scales(lhs, narrow(quantized, 0, 0, weights.extent(0)),
                                               kGroupSize, squeeze(scales, {1}), {});
}

}  // namespace

Graph quantize_weights(const Graph& graph, DType quantized_dtype) {
  return rewrite_contractions(
      graph, [&](const ir::Node&, const ContractionView& contraction, const Values& x) {
        return quantized_dtype.bits < 8 && contraction.is_unbatched_matmul()
                   ? quantize_per_group(contraction, x[0], x[1], quantized_dtype)
                   : quantize_per_channel(contraction, x[0], x[1]);
      });
}

Graph round_to_bfloat16(const Graph& graph, const RoundingChooser& choose) {
  return rewrite_contractions(
      graph, [&](const ir::Node& node, const ContractionView& contraction, const Values& x) {
        const RoundedOperands rounded =
            contraction.is_vnni_packable() ? choose(graph, node) : RoundedOperands::kNone;
        if (rounded == RoundedOperands::kNone) return Value();
        const Value lhs =
            rounded == RoundedOperands::kWeights ? x[0] : cast_at_source(x[0], ir::kBFloat16);
        return contraction.rebuild_contraction(lhs, cast(x[1], ir::kBFloat16), ir::kFloat32);
      });
}

}  // namespace tensmith::passes
