#include "passes/cpu/contraction_view.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "passes/common/lower_convolutions.h"
#include "support/containers.h"

namespace tensmith::passes {

using namespace ops;  // NOLINT(google-build-using-namespace)

bool ContractionView::supports_low_precision_weights(const Graph& graph, const ir::Node& node) {
  if (!node.is_contraction_or_conv() || node.type.dtype.bits != 32 ||
      has_low_precision_rhs(graph, node))
    return false;
  if (const auto* attrs = node.as<ir::Convolution>())
    return attrs->groups == 1 || graph[node.operands[1]].shape()[1] != 1;
  const ir::Contraction& attrs = *node.as<ir::Contraction>();
  return attrs == ir::Contraction{.batch_rank = attrs.batch_rank} && node.shape().back() != 1;
}

ContractionView::ContractionView(const Graph& graph, const ir::Node& node)
    : node_(node),
      weights_(graph[node.operands[1]].shape()),
      is_vnni_packable_(!is_convolution() || prefers_channels_last(graph, node)) {}

Axes ContractionView::get_lhs_reduction_axes() const {
  return iota_vector(is_convolution() ? 1 : node_.rank() - 1, node_.rank());
}

Axes ContractionView::get_rhs_reduction_axes() const {
  const int rank = static_cast<int>(weights_.size());
  return is_convolution() ? iota_vector(1, rank) : Axes{rank - 2};
}

SymInt ContractionView::get_reduction_extent() const {
  return get_element_count(select_indices(weights_, get_rhs_reduction_axes()));
}

Value ContractionView::rebuild_contraction(Value lhs, Value rhs, DType accumulator_dtype) const {
  return lhs.graph().add(node_.primitive, {lhs, rhs}, {accumulator_dtype, node_.shape()});
}

Value ContractionView::rebuild_with_group_scales(Value lhs, Value quantized, int64_t group_size,
                                                 Value scales, Value zero_points) const {
  Values operands = {lhs, quantized, scales};
  if (zero_points) operands.push_back(zero_points);
  const ir::LowPrecisionEncoding encoding{.scale_group_size = group_size};
  return lhs.graph().add(ir::Contraction{.encoding = encoding}, operands, node_.type);
}

Value ContractionView::broadcast_rhs_to_result(Value x) const {
  if (is_convolution()) return align_to_axis(reshape(x, {weights_[0]}), 1, node_.rank());
  return unsqueeze(x, iota_vector(x.rank() - 2, node_.rank() - 2));
}

Value ContractionView::compute_lhs_row_sums(Value bytes) const {
  if (!is_convolution()) return sum(cast(bytes, ir::kInt32), get_lhs_reduction_axes());
  const int64_t groups = node_.as<ir::Convolution>()->groups;
  auto set_group_extent = [&](Shape shape, int axis) {
    shape[axis] = groups;
    return shape;
  };
  const Value ones = broadcast_to(
      create_scalar(bytes.graph(),
                    Scalar::from_integer({ir::DType::Kind::kInt, bytes.dtype().bits}, 1)),
      set_group_extent(weights_, 0));
  const Value accumulators = bytes.graph().add(node_.primitive, {bytes, ones},
                                               {ir::kInt32, set_group_extent(node_.shape(), 1)});
  return view(accumulators, node_.shape(), [&](Index i) {
    i[1] = floor_div(i[1], floor_div(weights_[0], groups));
    return i;
  });
}

}  // namespace tensmith::passes
