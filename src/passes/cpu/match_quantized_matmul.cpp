#include "passes/cpu/match_quantized_matmul.h"

#include "ir/graph/winograd_matrices.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "passes/analysis/quantization_pattern.h"
#include "passes/common/fold_constants.h"
#include "passes/cpu/contraction_view.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

bool is_constant_along_all(Value x, const Axes& axes) {
  return std::ranges::all_of(axes, [&](int axis) { return is_constant_along(x, axis); });
}

Value slice_first_element(Value x, const Axes& axes) {
  for (const int axis : axes) x = narrow(x, axis, 0, 1);
  return x;
}

// The offset that maps quantized values of dtype `from` into the range of `to`.
int get_zero_point_offset(DType from, DType to) {
  if (to.bits > from.bits) return 0;
  return static_cast<int>(Scalar::lowest(to).to_integer() - Scalar::lowest(from).to_integer());
}

Value convert_quantized_dtype(Value quantized, DType to) {
  if (quantized.dtype() == to) return quantized;
  if (quantized.node().is<ir::View>()) {
    return quantized.graph().add(
        quantized.node().primitive,
        map(iota_vector(0, quantized.node().operands.size()),
            [&](int i) { return convert_quantized_dtype(quantized.get_operand(i), to); }),
        {to, quantized.shape()});
  }
  if (to.bits > quantized.dtype().bits) return cast(quantized, to);
  return cast(cast(quantized, ir::kInt32) + get_zero_point_offset(quantized.dtype(), to), to);
}

class Int8Contraction {
 public:
  Int8Contraction(const ContractionView& contraction, const QuantizedValue& lhs,
                  const QuantizedValue& rhs)
      : contraction_(contraction), lhs_(lhs), rhs_(rhs) {}

  bool is_supported() const {
    constexpr int64_t kMaxKWithoutOverflow = 32768;
    auto is_8_bit = [](Value x) { return x.dtype() == ir::kInt8 || x.dtype() == ir::kUInt8; };
    auto is_compatible = [&](const QuantizedValue& operand, const Axes& reduction_axes) {
      return is_8_bit(operand.quantized) && (!operand.zero_point || is_8_bit(operand.zero_point)) &&
             is_constant_along_all(operand.zero_point, reduction_axes) &&
             is_constant_along_all(operand.scale, reduction_axes);
    };
    return is_compatible(lhs_, contraction_.get_lhs_reduction_axes()) &&
           is_compatible(rhs_, contraction_.get_rhs_reduction_axes()) &&
           (contraction_.type().dtype == ir::kInt32 ||
            is_provably_less(contraction_.get_reduction_extent(), kMaxKWithoutOverflow));
  }

  // sum (x - a)(w - b) = sum x w - b sum x - a sum (w - b)
  Value build_contraction(DType lhs_dtype) const {
    const Value x = convert_quantized_dtype(lhs_.quantized, lhs_dtype);
    const DType rhs_dtype{DType::Kind::kInt, lhs_dtype.bits};
    const Value w = convert_quantized_dtype(rhs_.quantized, rhs_dtype);
    const Value a = get_zero_point(lhs_, lhs_dtype, get_invariant_axes(lhs_.zero_point));
    const Value b = get_zero_point(rhs_, rhs_dtype, contraction_.get_rhs_reduction_axes());
    Value accumulators = contraction_.rebuild_contraction(x, w, ir::kInt32);
    if (b)
      accumulators = accumulators -
                     contraction_.broadcast_rhs_to_result(b) * contraction_.compute_lhs_row_sums(x);
    if (a) {
      const Value shifted_rhs = b ? cast(w, ir::kInt32) - b : cast(w, ir::kInt32);
      accumulators = accumulators - a * contraction_.broadcast_rhs_to_result(sum(
                                            shifted_rhs, contraction_.get_rhs_reduction_axes()));
    }
    const Value result = cast(accumulators, contraction_.type().dtype);
    Value scale;
    if (lhs_.scale) scale = get_float_scale(lhs_.scale, get_invariant_axes(lhs_.scale));
    if (rhs_.scale) {
      const Value rhs_scale = contraction_.broadcast_rhs_to_result(
          get_float_scale(rhs_.scale, contraction_.get_rhs_reduction_axes()));
      scale = scale ? scale * rhs_scale : rhs_scale;
    }
    return scale ? result * scale : result;
  }

 private:
  // Dropping invariant row axes too allows constant folding with a dynamic row count.
  Axes get_invariant_axes(Value x) const {
    Axes axes = iota_vector(0, lhs_.quantized.rank());
    if (!get_fill_value(x))
      std::erase_if(axes, [&](int axis) { return !is_constant_along(x, axis); });
    return axes;
  }

  static Value get_float_scale(Value scale, const Axes& reduction_axes) {
    return cast(slice_first_element(scale, reduction_axes), ir::kFloat32);
  }

  // The zero point after conversion to dtype `to`; empty if it is zero.
  static Value get_zero_point(const QuantizedValue& operand, DType to, const Axes& reduction_axes) {
    const int offset = get_zero_point_offset(operand.quantized.dtype(), to);
    if (const auto fill_value = get_fill_value(operand.zero_point)) {
      if (*fill_value + offset == 0) return {};
      const Value number = create_scalar(operand.quantized.graph(),
                                         Scalar::from_double(ir::kInt32, *fill_value + offset));
      return slice_first_element(broadcast_to(number, operand.quantized.shape()), reduction_axes);
    }
    return cast(slice_first_element(operand.zero_point, reduction_axes), ir::kInt32) + offset;
  }

  const ContractionView& contraction_;
  const QuantizedValue& lhs_;
  const QuantizedValue& rhs_;
};

// The largest group size along K with a constant scale and zero point, or 0.
int64_t find_group_size(const QuantizedValue& weights) {
  constexpr int64_t kMaxGroupSize = 1 << 20;
  constexpr int64_t kMaxPackFactor = 16;
  for (int64_t group_size = kMaxGroupSize; group_size >= kMaxPackFactor; group_size /= 2) {
    if (is_constant_along(weights.zero_point, 0, group_size) &&
        is_constant_along(weights.scale, 0, group_size))
      return group_size;
  }
  return 0;
}

Value build_weight_only_contraction(const ContractionView& contraction, Value lhs,
                                    QuantizedValue weights) {
  const DType source_dtype = weights.quantized.dtype();
  if (const DType signed_dtype{DType::Kind::kInt, source_dtype.bits};
      source_dtype.kind == DType::Kind::kUInt &&
      get_fill_value(weights.zero_point) == 1 << (source_dtype.bits - 1)) {
    weights = {convert_quantized_dtype(weights.quantized, signed_dtype), {}, weights.scale};
  }
  if (get_fill_value(weights.zero_point) == 0.0) weights.zero_point = {};
  if (!weights.zero_point &&
      is_constant_along_all(weights.scale, contraction.get_rhs_reduction_axes())) {
    const Value accumulators =
        contraction.rebuild_contraction(lhs, weights.quantized, ir::kFloat32);
    if (!weights.scale) return accumulators;
    return accumulators *
           contraction.broadcast_rhs_to_result(
               cast(slice_first_element(weights.scale, contraction.get_rhs_reduction_axes()),
                    ir::kFloat32));
  }
  const int64_t group_size =
      contraction.is_unbatched_matmul() && weights.scale ? find_group_size(weights) : 0;
  if (group_size == 0) return {};
  auto slice_per_group = [&](Value x) {
    return x ? narrow(x, 0, 0, ceil_div(contraction.get_reduction_extent(), group_size), group_size)
             : x;
  };
  return contraction.rebuild_with_group_scales(lhs, weights.quantized, group_size,
                                               slice_per_group(weights.scale),
                                               slice_per_group(weights.zero_point));
}

bool is_unscaled_bfloat16(const std::optional<QuantizedValue>& operand) {
  return operand && operand->quantized.dtype() == ir::kBFloat16 && !operand->zero_point &&
         !operand->scale;
}

struct ContractionScanner {
  bool has_int8 = false;
  std::vector<std::string> float_source_nodes;

  void scan_graph(const Graph& graph) {
    const std::vector<bool> live = graph.compute_live_nodes();
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      const ir::Node& node = graph[id];
      if (!live[id]) continue;
      if (const auto* control = node.as<ir::ControlFlow>()) {
        for (const auto& body : control->bodies) scan_graph(*body);
      } else if (node.is_contraction_or_conv() && !node.type.dtype.is_float()) {
        has_int8 |= has_low_precision_rhs(graph, node);
      } else if (node.is_contraction_or_conv() &&
                 (float_source_nodes.empty() || float_source_nodes.back() != node.source_node)) {
        float_source_nodes.push_back(node.source_node);
      }
    }
  }
};

}  // namespace

Graph match_quantized_matmul(const Graph& graph, const DotProductSupport& dot_support,
                             bool match_float_weights) {
  const std::vector<bool> is_constant = find_constant_nodes(graph);
  return graph
      .rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
        const ir::Node& node = graph[id];
        if (is_constant[id] || !ContractionView::supports_low_precision_weights(graph, node))
          return Value();
        const auto rhs = match_dequantize(operands[1]);
        if (!rhs || (!match_float_weights && rhs->quantized.dtype().is_float())) return Value();
        const auto lhs = match_dequantize(operands[0]);
        const ContractionView contraction(graph, node);
        const bool has_weights = is_constant[node.operands[1]];
        // A non-constant rhs needs bytewise packing at run time, which is slower than a float GEMM.
        if (lhs && (has_weights || node.type.dtype == ir::kInt32)) {
          const Int8Contraction int8_contraction(contraction, *lhs, *rhs);
          if (int8_contraction.is_supported())
            return int8_contraction.build_contraction(dot_support.lhs_dtype);
        }
        // Winograd-transformed weights are larger than the original weights in any dtype.
        if (!has_weights || node.type.dtype != ir::kFloat32 || is_winograd_eligible(graph, node))
          return Value();
        if (dot_support.has_bfloat16 && is_unscaled_bfloat16(lhs) && is_unscaled_bfloat16(rhs) &&
            contraction.is_vnni_packable())
          return contraction.rebuild_contraction(lhs->quantized, rhs->quantized, ir::kFloat32);
        return build_weight_only_contraction(contraction, operands[0], *rhs);
      })
      .rewrite();
}

std::vector<std::string> find_unquantized_contractions(const Graph& graph) {
  ContractionScanner scanner;
  scanner.scan_graph(graph);
  if (!scanner.has_int8) return {};
  return scanner.float_source_nodes;
}

}  // namespace tensmith::passes
