#include "ops/core/complex.h"

#include <cmath>

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::ops {

Complex split_complex(Value interleaved) {
  const int axis = interleaved.rank() - 1;
  // Canceling interleave_complex avoids materializing intermediates between complex operators.
  const auto* concat_op = interleaved.node().as<ir::Concat>();
  const bool has_separate_parts =
      concat_op != nullptr && concat_op->axis == axis && interleaved.node().operands.size() == 2;
  auto get_part = [&](int index) {
    return has_separate_parts ? squeeze(interleaved.get_operand(index), {axis})
                              : select_index(interleaved, axis, index);
  };
  return {get_part(0), get_part(1)};
}

Value interleave_complex(const Complex& z) {
  const Shape shape = broadcast_shapes(z.real.graph(), z.real.shape(), z.imaginary.shape());
  const int axis = static_cast<int>(shape.size());
  return concat(map(Values{z.real, z.imaginary},
                    [&](Value part) { return unsqueeze(broadcast_to(part, shape), {axis}); }),
                axis);
}

Complex add_complex(const Complex& lhs, const Complex& rhs) {
  return {lhs.real + rhs.real, lhs.imaginary + rhs.imaginary};
}

Complex multiply_complex(const Complex& lhs, const Complex& rhs) {
  return {lhs.real * rhs.real - lhs.imaginary * rhs.imaginary,
          lhs.real * rhs.imaginary + lhs.imaginary * rhs.real};
}

// Smith's algorithm, which never squares the divisor.
Complex divide_complex(const Complex& dividend, const Complex& divisor) {
  const Value is_real_larger = abs(divisor.real) >= abs(divisor.imaginary);
  const Value larger = where(is_real_larger, divisor.real, divisor.imaginary);
  const Value smaller = where(is_real_larger, divisor.imaginary, divisor.real);
  const Value is_zero = equal(larger, 0);
  const Value ratio = where(is_zero, 0, smaller / larger);
  const Value denominator = where(is_zero, 0, larger + smaller * ratio);
  const auto& [a, b] = dividend;
  return {where(is_real_larger, a + b * ratio, a * ratio + b) / denominator,
          where(is_real_larger, b - a * ratio, b * ratio - a) / denominator};
}

Complex make_polar(Value magnitude, Value angle) {
  return {magnitude * apply_op(ScalarOp::kCos, {angle}),
          magnitude * apply_op(ScalarOp::kSin, {angle})};
}

Value compute_magnitude(const Complex& z) {
  // Scaling by a power of two is exact, so |3 + 4i| is exactly 5.
  const bool is_float64 = z.real.dtype() == ir::kFloat64;
  const double threshold = is_float64 ? 0x1p450 : 0x1p45;
  const double factor = is_float64 ? 0x1p700 : 0x1p90;
  const Value larger = maximum(abs(z.real), abs(z.imaginary));
  const Value scale = where(larger > threshold, 1 / factor,
                            where(larger < 1 / threshold, factor, create_scalar_like(larger, 1)));
  const Value real = z.real * scale;
  const Value imaginary = z.imaginary * scale;
  return where(equal(abs(z.real), HUGE_VAL) | equal(abs(z.imaginary), HUGE_VAL), HUGE_VAL,
               sqrt(real * real + imaginary * imaginary) / scale);
}

Complex compute_square_root(const Complex& z) {
  // The part of larger magnitude is computed first, as its formula has no cancellation.
  const Value larger = sqrt(compute_magnitude(z) * 0.5 + abs(z.real) * 0.5);
  const Value smaller = where(equal(larger, 0), 0, abs(z.imaginary) / (2 * larger));
  const Value imaginary = where(z.real < 0, larger, smaller);
  const Value has_sign_bit =
      bit_cast(z.imaginary, {DType::Kind::kInt, z.imaginary.dtype().bits}) < 0;
  return {where(z.real < 0, smaller, larger), where(has_sign_bit, -imaginary, imaginary)};
}

}  // namespace tensmith::ops
