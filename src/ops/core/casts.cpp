#include "ops/core/casts.h"

#include "ir/types/float_format.h"
#include "ops/core/elementwise.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

bool is_16_bit_float(DType dtype) { return dtype.is_float() && dtype.bits == 16; }

Value cast_implicitly(Value x, DType dtype) {
  return x.graph().add(ir::Elementwise{.op = ScalarOp::kCast, .is_implicit_cast = true}, {x},
                       {dtype, x.shape()});
}

}  // namespace

Value saturating_cast(Value x, DType dtype) {
  const ir::FloatFormat& format = get_float_format(dtype);
  const double max_value = format.decode(format.get_max_finite_bits());
  // Integers that float32 would round are beyond the range of any float8.
  const Value promoted = x.dtype() == ir::kFloat64 ? x : cast(x, ir::kFloat32);
  return cast(minimum(maximum(promoted, -max_value), max_value), dtype);
}

Value round_to_power_of_two(Value x, Rounding rounding, bool saturate) {
  // These describe float64, in which no float8_e8m0fnu value is subnormal.
  constexpr int kFractionBits = 52;
  constexpr double kOne = 0x1p52;
  constexpr int kBias = 1023;
  const ir::FloatFormat& format = get_float_format(ir::kFloat8E8M0);
  const double min_value = format.decode(0);
  const double max_value = format.decode(format.get_max_finite_bits());

  const Value magnitude = abs(cast(x, ir::kFloat64));
  const Value bits = bit_cast(minimum(maximum(magnitude, min_value), max_value), ir::kInt64);
  const double carry = rounding == Rounding::kUp        ? kOne - 1
                       : rounding == Rounding::kNearest ? kOne / 2
                                                        : 0;
  const Value code =
      apply_binary(ScalarOp::kShiftRight, bits + carry, kFractionBits) - (kBias - format.bias);
  const Value is_representable =
      saturate ? ~is_nan(magnitude) : (magnitude >= min_value) & (magnitude <= max_value);
  return bit_cast(cast(where(is_representable, code, format.get_nan_bits()), ir::kUInt8),
                  ir::kFloat8E8M0);
}

Value bit_cast(Value x, DType dtype) {
  if (x.dtype().bits != dtype.bits) {
    throw_invalid_input("cannot bit cast {} to {}: the bit widths must be equal",
                        to_string(x.dtype()), to_string(dtype));
  }
  if (x.dtype() == dtype) return x;
  // A bool is a byte that holds 0 or 1.
  if (x.dtype().is_bool()) return bit_cast(cast(x, ir::kUInt8), dtype);
  if (dtype.is_bool()) return cast(bit_cast(x, ir::kUInt8), dtype);
  return x.graph().add(ir::Elementwise{ScalarOp::kBitcast}, {x}, {dtype, x.shape()});
}

Value promote_to_compute_type(Value x) {
  if (!x || !x.dtype().is_storage_only()) return x;
  const DType dtype = x.dtype().is_float() ? ir::kFloat32 : ir::kInt8;
  // Operators specialize on constant scalars, so the result must remain a Constant node.
  if (const auto value = get_splat_value(x.graph(), x.id()); value && x.node().is<ir::Constant>()) {
    return x.graph().add_constant(dtype, x.shape(),
                                  {Scalar::from_double(dtype, value->to_double())});
  }
  return cast(x, dtype);
}

Value promote_operand(Value x) {
  const bool is_implicit = x && is_16_bit_float(x.dtype()) && !x.node().is<ir::Constant>();
  return is_implicit ? cast_implicitly(x, ir::kFloat32) : promote_to_compute_type(x);
}

Value round_result(Value result, DType dtype) {
  const bool is_implicit = result.dtype() == ir::kFloat32 && is_16_bit_float(dtype);
  return is_implicit ? cast_implicitly(result, dtype) : cast(result, dtype);
}

Values compute_in_float32(const Values& inputs,
                          const std::function<Values(const Values&)>& compute) {
  Values results = compute(map(inputs, promote_operand));
  const auto first =
      std::ranges::find_if(inputs, [](Value x) { return x && x.dtype().is_float(); });
  if (first == inputs.end() || !first->dtype().is_storage_only()) return results;
  return map(results, [&](Value y) {
    return y && y.dtype() == ir::kFloat32 ? round_result(y, first->dtype()) : y;
  });
}

}  // namespace tensmith::ops
