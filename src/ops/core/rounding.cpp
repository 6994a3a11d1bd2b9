#include "ops/core/rounding.h"

#include <numbers>

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"

namespace tensmith::ops {
namespace {

using enum ScalarOp;

// Whether a truncating division with this remainder rounded its quotient up.
Value is_quotient_rounded_up(Value remainder, Value divisor) {
  return ~equal(remainder, 0) & ~equal(remainder < 0, divisor < 0);
}

}  // namespace

Value round_if_float(ScalarOp op, Value x) { return x.dtype().is_float() ? apply_op(op, {x}) : x; }

Value round_toward_zero(Value x) {
  return x.dtype().is_float() ? where(x < 0, round_if_float(kCeil, x), round_if_float(kFloor, x))
                              : x;
}

Value has_sign_bit(Value x) {
  if (!x.dtype().is_float()) return cast(x, ir::kInt64) < 0;
  return bit_cast(x, {DType::Kind::kInt, x.dtype().bits}) < 0;
}

Value copy_sign(Value magnitude, Value source) {
  return where(has_sign_bit(source), -abs(magnitude), abs(magnitude));
}

Value atan2(Value y, Value x) {
  const Value abs_y = abs(y);
  const Value abs_x = abs(x);
  // 0 / 0 and inf / inf would be NaN.
  const Value slope = where(equal(abs_y, 0) & equal(abs_x, 0), 0, abs_y / abs_x);
  const Value angle = apply_op(kAtan, {where(equal(abs_y, abs_x) & (abs_y > 0), 1, slope)});
  return copy_sign(where(has_sign_bit(x), std::numbers::pi - angle, angle), y);
}

Value floor_remainder(Value a, Value b) {
  const Value remainder = apply_binary(kRem, a, b);
  return where(is_quotient_rounded_up(remainder, b), remainder + b, remainder);
}

Value floor_divide(Value a, Value b, DType step_dtype) {
  auto round_step = [&](Value x) { return promote_to_compute_type(cast(x, step_dtype)); };
  const Value remainder = apply_binary(kRem, a, b);
  const Value correction = cast(is_quotient_rounded_up(remainder, b), a.dtype());
  if (!a.dtype().is_float()) return a / b - correction;
  const Value quotient = round_step(round_step(round_step(a - remainder) / b) - correction);
  const Value floor = round_if_float(kFloor, quotient);
  const Value nearest = where(quotient - floor > 0.5, floor + 1, floor);
  return where(equal(b, 0), a / b, where(equal(quotient, 0), copy_sign(quotient, a / b), nearest));
}

}  // namespace tensmith::ops
