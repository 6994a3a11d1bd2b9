#include "ops/core/elementwise.h"

#include <bit>
#include <cmath>

#include "ops/core/casts.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::ops {
namespace {

Value unroll_power(Value base, int exponent) {
  if (exponent == 1) return base;
  const Value half = unroll_power(base, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * base;
}

// Square-and-multiply, which wraps on overflow. Modulo 2^bits, the powers of an odd base have a
// period that divides 2^(bits - 2), so higher bits of the exponent do not matter.
Value compute_integer_power(Value base, Value exponent) {
  const int bits = base.dtype().bits;
  int step_count = std::min<int>(bits - 2, exponent.dtype().bits);
  if (const auto uniform = get_splat_value(base.graph(), exponent.id())) {
    step_count = std::min<int>(step_count, std::max<int>(std::bit_width(uniform->bits), 1));
  }
  Value result = create_scalar_like(base, 1);
  Value square = base;
  for (int bit = 0; bit < step_count; ++bit) {
    const Scalar mask = Scalar::from_integer(exponent.dtype(), int64_t{1} << bit);
    const Value is_clear = equal(exponent & create_scalar(base.graph(), mask), 0);
    result = where(is_clear, result, result * square);
    square = square * square;
  }
  const Value is_even = equal(base & create_scalar_like(base, 1), 0);
  return where(((exponent < 0) & ~equal(abs(base), 1)) | ((exponent >= bits) & is_even), 0, result);
}

}  // namespace

Value apply_op(ScalarOp op, const Values& operands) {
  Graph& graph = operands[0].graph();
  const DType dtype = infer_result_dtype(op, map(operands, [](Value x) { return x.dtype(); }));
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(graph, shape, operand.shape());
  return graph.add(ir::Elementwise{op},
                   map(operands, [&](Value x) { return broadcast_to(x, shape); }), {dtype, shape});
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == ir::kFloat8E8M0) return round_to_power_of_two(x, Rounding::kNearest, false);
  return x.graph().add(ir::Elementwise{ScalarOp::kCast}, {x}, {dtype, x.shape()});
}

Value power(Value base, Value exponent) {
  constexpr int kMaxUnrolledExponent = 4;
  const DType dtype = base.dtype();
  if (const auto uniform = get_splat_value(base.graph(), exponent.id())) {
    const double exponent_value = uniform->to_double();
    const Value broadcast_base =
        broadcast_to(base, broadcast_shapes(base.graph(), base.shape(), exponent.shape()));
    if (exponent_value >= 1 && exponent_value <= kMaxUnrolledExponent &&
        exponent_value == std::floor(exponent_value)) {
      return unroll_power(broadcast_base, static_cast<int>(exponent_value));
    }
    // Unlike sqrt, pow gives +0 for -0 and +inf for -inf.
    if (exponent_value == 0.5 && dtype.is_float()) {
      return where(equal(broadcast_base, -HUGE_VAL), HUGE_VAL, abs(sqrt(broadcast_base)));
    }
  }
  if (dtype.is_integer() && exponent.dtype().is_integer())
    return compute_integer_power(base, exponent);
  const DType compute_dtype = dtype == exponent.dtype() ? dtype : ir::kFloat64;
  return cast(apply_op(ScalarOp::kPow, {cast(base, compute_dtype), cast(exponent, compute_dtype)}),
              dtype);
}

Value modulo(Value a, Value b) {
  const Value remainder = apply_binary(ScalarOp::kRem, a, b);
  const Value zero = where(b < 0, create_scalar_like(b, -0.0), 0);
  return where(equal(remainder, 0), zero,
               where(equal(remainder < 0, b < 0), remainder, remainder + b));
}

Value sign(Value x) { return where(x > 0, 1, where(x < 0, -1, x)); }

Value is_nan(Value x) { return ~equal(x, x); }

}  // namespace tensmith::ops
