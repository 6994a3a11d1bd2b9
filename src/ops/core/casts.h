// Saturating casts, bit casts, and promotion of low-precision types for arithmetic.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Casts to a low-precision float, clamping to its finite range (infinities too).
Value saturating_cast(Value x, DType dtype);

enum class Rounding { kDown, kNearest, kUp };
// The magnitude of `x` as float8_e8m0fnu. Without `saturate`, out-of-range values become NaN.
Value round_to_power_of_two(Value x, Rounding rounding, bool saturate);

// The same bits under another type of the same width.
Value bit_cast(Value x, DType dtype);

// Losslessly promotes low-precision floats to float32 and sub-byte integers to int8. Other types
// and an empty Value are returned unchanged.
Value promote_to_compute_type(Value x);

// The casts before and after an operator that computes in float32. They are promote_to_compute_type
// and `cast`, except that a 16-bit value between two such operators may stay in float32, where it
// cannot overflow.
Value promote_operand(Value x);
Value round_result(Value result, DType dtype);

// Runs `compute` on the promoted inputs. If the first float input is low-precision, the float32
// results are rounded to its type, once per operator.
Values compute_in_float32(const Values& inputs,
                          const std::function<Values(const Values&)>& compute);

}  // namespace tensmith::ops
