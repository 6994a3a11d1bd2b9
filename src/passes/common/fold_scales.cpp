#include "passes/common/fold_scales.h"

#include <cmath>
#include <map>
#include <set>

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "passes/common/weight_statistics.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

// accumulators * scale + shift. Either vector may be empty.
struct AffineEpilogue {
  ir::NodeId source;  // The node of `accumulators` in the original graph.
  Value accumulators;
  int channel_axis;
  Value scale;
  Value shift;

  // With low-precision weights, the scale must stay in the epilogue.
  bool can_fold_into_weights() const {
    return accumulators.node().is_contraction_or_conv() &&
           !has_low_precision_rhs(accumulators.graph(), accumulators.node());
  }
  Value broadcast_channels(Value vector) const {
    return align_to_axis(vector, channel_axis, accumulators.rank());
  }

  Value build_result() const {
    const Value scaled =
        can_fold_into_weights() ? scale_weights() : accumulators * broadcast_channels(scale);
    return shift ? scaled + broadcast_channels(shift) : scaled;
  }

  // The contraction keeps its source node, so that profiles attribute it correctly.
  Value scale_weights() const {
    Graph& graph = accumulators.graph();
    const std::string source_node = graph.source_node();
    const int rank = accumulators.get_operand(1).rank();
    const Value weights =
        accumulators.get_operand(1) *
        align_to_axis(scale, accumulators.node().is<ir::Convolution>() ? 0 : rank - 1, rank);
    graph.set_source_node(accumulators.node().source_node);
    const Value scaled = graph.add(accumulators.node().primitive,
                                   {accumulators.get_operand(0), weights}, accumulators.type());
    graph.set_source_node(source_node);
    return scaled;
  }
};

Value strip_view(Value x) { return x.node().is_unpadded_view() ? x.get_operand(0) : x; }

template <typename Predicate>
bool has_element(const ir::Node& node, Predicate predicate) {
  const ir::Constant& constant = *node.as<ir::Constant>();
  for (size_t offset = 0; offset < constant.bytes; offset += node.type.dtype.get_byte_size()) {
    if (predicate(Scalar::load(node.type.dtype, constant.data.get() + offset))) return true;
  }
  return false;
}

bool is_finite(const ir::Node& node, bool inverted) {
  return !has_element(node, [&](const Scalar& element) {
    const double value = element.to_double();
    return !std::isfinite(value) || (inverted && !std::isfinite(static_cast<float>(1 / value)));
  });
}

// Whether a constant uses its low mantissa bits, as a calibrated scale does, so multiplying rounds.
bool has_full_significand(const ir::Node& node) {
  constexpr uint64_t kLowBits = 0xFF;
  return has_element(node, [](const Scalar& element) { return (element.bits & kLowBits) != 0; });
}

// The vector that `x` broadcasts, if it is a finite constant that varies only along `axis`.
Value match_channel_vector(Value x, int axis, bool inverted) {
  const Value base = strip_view(x);
  if (!base.node().is<ir::Constant>() || !x.extent(axis).is_constant()) return {};
  const Index index = create_index_variables(x.shape());
  const auto* repeated = x.node().as<ir::View>();
  for (const SymInt& coordinate : repeated != nullptr ? repeated->source(index) : index) {
    if (!substitute(coordinate, {&index[axis], 1}, Index{0}).is_constant()) return {};
  }
  if (!is_finite(base.node(), inverted)) return {};
  return view(x, {x.extent(axis)},
              [&](const Index& i) { return insert_at_axes(Index(x.rank() - 1), {axis}, i); });
}

std::optional<AffineEpilogue> extend_affine(AffineEpilogue affine, const ir::Node& node,
                                            int operand_index, Value other) {
  const bool is_subtraction = node.is(ScalarOp::kSub) && operand_index == 0;
  const bool is_division = node.is(ScalarOp::kDiv) && operand_index == 0;
  const bool is_scaling = node.is(ScalarOp::kMul) || is_division;
  if (!node.is(ScalarOp::kAdd) && !is_scaling && !is_subtraction) return std::nullopt;
  Value vector = match_channel_vector(other, affine.channel_axis, is_division);
  if (!vector) return std::nullopt;
  // The sums of quantized values are exact until the dequantization has rounded them.
  if (!affine.can_fold_into_weights() && !affine.scale &&
      !(node.is(ScalarOp::kMul) && has_full_significand(strip_view(other).node())))
    return std::nullopt;
  if (is_scaling) {
    if (is_division) vector = 1 / vector;
    affine.scale = affine.scale ? affine.scale * vector : vector;
    if (affine.shift) affine.shift = affine.shift * vector;
  } else {
    if (is_subtraction) vector = -vector;
    affine.shift = affine.shift ? affine.shift + vector : vector;
  }
  return affine;
}

// `x` if it is a contraction, or the int32 contraction that `x` zero-point-corrects and casts.
Value find_source_contraction(Value x) {
  if (x.node().is_contraction_or_conv())
    return strip_view(x.get_operand(1)).node().is<ir::Constant>() ? x : Value();
  if (!x.node().is(ScalarOp::kCast) || x.get_operand(0).dtype() != ir::kInt32) return {};
  for (x = x.get_operand(0); x.node().is(ScalarOp::kSub);) x = x.get_operand(0);
  return x.node().is_contraction_or_conv() ? x : Value();
}

struct FoldResult {
  Graph graph;
  std::set<ir::NodeId> scaled_contractions;  // In the original graph; those whose weights changed.
};

FoldResult fold_scales_except(const Graph& graph, const std::vector<bool>& preserve_weights) {
  const auto users = graph.compute_users();
  std::map<ir::NodeId, AffineEpilogue> chains;
  FoldResult fold_result;
  fold_result.graph = graph.rewrite([&](Graph& into, ir::NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    if (!node.type.dtype.is_float()) return Value();
    if (node.is_contraction_or_conv() || node.is(ScalarOp::kCast)) {
      const Value accumulators = into.add(node.primitive, operands, node.type);
      if (const Value contraction = find_source_contraction(accumulators)) {
        const AffineEpilogue start{
            id, accumulators,
            contraction.node().is<ir::Convolution>() ? 1 : accumulators.rank() - 1};
        if (!start.can_fold_into_weights() || !preserve_weights[id]) chains[id] = start;
      }
      return accumulators;
    }
    if (operands.size() != 2) return Value();
    for (const int operand_index : {0, 1}) {
      const ir::NodeId producer = node.operands[operand_index];
      if (!chains.contains(producer) || users[producer].size() > 1 || graph.is_output(producer))
        continue;
      if (const auto extended =
              extend_affine(chains[producer], node, operand_index, operands[1 - operand_index])) {
        chains[id] = *extended;
        if (!extended->scale) return Value();
        if (extended->can_fold_into_weights())
          fold_result.scaled_contractions.insert(extended->source);
        return extended->build_result();
      }
    }
    return Value();
  });
  return fold_result;
}

}  // namespace

Graph fold_scales(const Graph& graph, const RoundingSensitivity& is_sensitive,
                  const GraphRunner& run) {
  // A trial fold finds the few contractions whose weights must be inspected.
  FoldResult fold_result = fold_scales_except(graph, is_sensitive);
  const std::vector<ir::NodeId> exact_contractions = select_by_weights(
      graph,
      [&](ir::NodeId id, Value weights) {
        if (!fold_result.scaled_contractions.contains(id)) return Value();
        if (graph[id].is<ir::Convolution>()) weights = move_axis(weights, 0, weights.rank() - 1);
        return has_fixed_point_column(flatten_to_matrix(weights, weights.rank() - 1));
      },
      run);
  if (exact_contractions.empty()) return std::move(fold_result.graph);
  std::vector<bool> preserve_weights = is_sensitive;
  for (const ir::NodeId id : exact_contractions) preserve_weights[id] = true;
  return fold_scales_except(graph, preserve_weights).graph;
}

}  // namespace tensmith::passes
