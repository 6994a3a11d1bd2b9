// Elementwise operators that depend on a rounding direction or on the sign of zero.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// `op` is kRound, kFloor or kCeil. Both return an integer tensor unchanged.
Value round_if_float(ScalarOp op, Value x);
Value round_toward_zero(Value x);

Value has_sign_bit(Value x);
Value copy_sign(Value magnitude, Value source);
Value atan2(Value y, Value x);

// Unlike modulo, a zero result keeps the sign of `a`.
Value floor_remainder(Value a, Value b);
// Python's //, which for floats is not the floor of the rounded quotient. Float intermediates are
// rounded to `step_dtype`.
Value floor_divide(Value a, Value b, DType step_dtype);

}  // namespace tensmith::ops
