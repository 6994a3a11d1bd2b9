#include "passes/analysis/quantization_pattern.h"

#include <cstring>

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

bool is_compute_dtype(DType dtype) { return dtype == ir::kFloat32 || dtype == ir::kInt32; }

bool is_upcast(Value x) {
  if (!x.node().is(ScalarOp::kCast) || !is_compute_dtype(x.dtype())) return false;
  const DType from = x.get_operand(0).dtype();
  if (from.is_bool() || 32 % from.bits != 0) return false;
  return from.is_float() ? from.bits <= 16 && x.dtype().is_float() : from.bits <= 8;
}

Value reapply_view(Value view_value, const Values& operands) {
  return view_value.graph().add(view_value.node().primitive, operands,
                                {operands[0].dtype(), view_value.shape()});
}

// `x` in the dtype that it had before its upcast.
Value strip_upcast(Value x) {
  if (x.node().is_unpadded_view()) return reapply_view(x, {strip_upcast(x.get_operand(0))});
  return is_upcast(x) ? x.get_operand(0) : x;
}

// Casts of small constants are folded during graph construction, so undo them by value.
Value try_downcast_constant(Value x, DType storage_dtype) {
  if (x.node().is_unpadded_view())
    return reapply_view(x, {try_downcast_constant(x.get_operand(0), storage_dtype)});
  const auto* constant = x.node().as<ir::Constant>();
  if (constant == nullptr || !is_compute_dtype(x.dtype()) || !storage_dtype.is_integer()) return x;
  std::vector<Scalar> quantized;
  for (size_t offset = 0; offset < constant->bytes; offset += x.dtype().get_byte_size()) {
    const double value = Scalar::load(x.dtype(), constant->data.get() + offset).to_double();
    const bool fits = value >= Scalar::lowest(storage_dtype).to_double() &&
                      value <= Scalar::highest(storage_dtype).to_double();
    if (!fits ||
        quantized.emplace_back(Scalar::from_double(storage_dtype, value)).to_double() != value)
      return x;
  }
  return x.graph().add_constant(storage_dtype, x.shape(), quantized);
}

// The scalar that `x` broadcasts, or an empty Value.
Value get_broadcast_scalar(Value x) {
  const Value source = x.node().is_unpadded_view() ? x.get_operand(0) : x;
  return get_element_count(source.shape()) == 1 ? reshape(source, {}) : Value();
}

// Zero padding of the dequantized value is zero-point padding of the quantized value.
std::optional<QuantizedValue> match_quantized_pad(Value pad, const QuantizedValue& inner) {
  Value fill = create_scalar_like(inner.quantized, 0);
  QuantizedValue result;
  if (inner.zero_point) {
    fill = get_broadcast_scalar(inner.zero_point);
    if (!fill || fill.dtype() != inner.quantized.dtype()) return std::nullopt;
    result.zero_point = broadcast_to(fill, pad.shape());
  }
  if (inner.scale) {
    const Value scale = get_broadcast_scalar(inner.scale);
    if (!scale) return std::nullopt;
    result.scale = broadcast_to(scale, pad.shape());
  }
  result.quantized = reapply_view(pad, {inner.quantized, fill});
  return result;
}

// The outermost dequantization step that may match, which bounds the recursion.
enum class DequantizeStep { kUpcast, kSubtractZeroPoint, kScale };

std::optional<QuantizedValue> match_dequantize_steps(Value x, DequantizeStep step) {
  const ir::Node& node = x.node();
  if (!is_compute_dtype(x.dtype())) return std::nullopt;
  if (is_upcast(x)) return QuantizedValue{x.get_operand(0)};
  if (node.is<ir::View>()) {
    if (node.is_padding() && get_fill_value(x.get_operand(1)) != 0.0) return std::nullopt;
    auto inner = match_dequantize_steps(x.get_operand(0), step);
    if (!inner || node.is_padding()) return inner ? match_quantized_pad(x, *inner) : inner;
    for (Value* component : {&inner->quantized, &inner->zero_point, &inner->scale}) {
      if (*component) *component = reapply_view(x, {*component});
    }
    return inner;
  }
  if (node.is(ScalarOp::kCast) && x.get_operand(0).dtype() == ir::kInt32)
    return match_dequantize_steps(x.get_operand(0),
                                  std::min(step, DequantizeStep::kSubtractZeroPoint));
  if (node.is(ScalarOp::kSub) && step >= DequantizeStep::kSubtractZeroPoint) {
    auto match = match_dequantize_steps(x.get_operand(0), DequantizeStep::kUpcast);
    if (match)
      match->zero_point =
          try_downcast_constant(strip_upcast(x.get_operand(1)), match->quantized.dtype());
    return match;
  }
  if (node.is(ScalarOp::kMul) && step == DequantizeStep::kScale && x.dtype().is_float()) {
    for (const int operand_index : {0, 1}) {
      auto match =
          match_dequantize_steps(x.get_operand(operand_index), DequantizeStep::kSubtractZeroPoint);
      if (!match) continue;
      match->scale = strip_upcast(x.get_operand(1 - operand_index));
      return match;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<QuantizedValue> match_dequantize(Value x) {
  return match_dequantize_steps(x, DequantizeStep::kScale);
}

bool is_constant_along(Value x, int axis, int64_t group_size) {
  if (!x || x.extent(axis) == 1) return true;
  if (!x.node().is_unpadded_view()) return false;
  Index index = create_index_variables(x.shape());
  const SymInt varying = group_size == 0 ? index[axis] : SymInt::create_index(group_size);
  if (group_size != 0)
    index[axis] = SymInt::create_index(ceil_div(x.extent(axis), group_size)) * group_size + varying;
  return std::ranges::none_of(
      x.node().as<ir::View>()->source(index),
      [&](const SymInt& coordinate) { return depends_on(coordinate, varying); });
}

std::optional<double> get_fill_value(Value x) {
  if (!x) return 0;
  if (x.node().is_unpadded_view()) return get_fill_value(x.get_operand(0));
  const auto* constant = x.node().as<ir::Constant>();
  if (constant == nullptr || constant->bytes == 0) return std::nullopt;
  const std::byte* data = constant->data.get();
  const size_t width = x.dtype().get_byte_size();
  if (std::memcmp(data, data + width, constant->bytes - width) != 0) return std::nullopt;
  return Scalar::load(x.dtype(), data).to_double();
}

Value cast_at_source(Value x, DType dtype) {
  const ir::Node& node = x.node();
  if (is_upcast(x) && x.get_operand(0).dtype() == dtype) return x.get_operand(0);
  if (!node.is<ir::View>() || get_size_hint(get_element_count(x.shape())) <
                                  get_size_hint(get_element_count(x.get_operand(0).shape())))
    return cast(x, dtype);
  return reapply_view(x, map(iota_vector(0, node.operands.size()),
                             [&](int i) { return cast_at_source(x.get_operand(i), dtype); }));
}

}  // namespace tensmith::passes
