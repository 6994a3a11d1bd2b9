#include "ops/core/interpolation.h"

#include "ops/core/elementwise.h"

namespace tensmith::ops {

Value compute_filter_weight(Interpolation mode, Value distance, double cubic_coefficient) {
  const Value x = abs(distance);
  if (mode != Interpolation::kCubic) return maximum(1 - x, 0);
  const double a = cubic_coefficient;
  const Value inner = ((a + 2) * x - (a + 3)) * x * x + 1;
  const Value outer = a * (x - 1) * (x - 2) * (x - 2);
  return where(x >= 2, 0, where(x <= 1, inner, outer));
}

Value clamp_to_index(Value coordinate, const SymInt& extent) {
  // The extent bounds the integer, since a float may not hold it exactly.
  constexpr double kMaxCoordinate = 0x1p62;
  const Value index =
      cast(where(coordinate > 0, minimum(coordinate, kMaxCoordinate), 0), ir::kInt64);
  return minimum(index, create_sizes(coordinate.graph(), {extent - 1}, {}));
}

Value cast_size(Graph& graph, const SymInt& size, DType dtype) {
  if (size.is_constant()) {
    return create_scalar(graph, Scalar::from_double(dtype, static_cast<double>(size.value())));
  }
  return cast(create_sizes(graph, {size}, {}), dtype);
}

Value promote_to_float(Value x) {
  const DType dtype = x.dtype();
  const bool needs_float64 = dtype.bits > (dtype.is_integer() ? 16 : 32);
  return cast(x, needs_float64 ? ir::kFloat64 : ir::kFloat32);
}

Value cast_from_float(Value x, DType dtype) {
  if (!dtype.is_integer()) return cast(x, dtype);
  const Value rounded = apply_op(ScalarOp::kRound, {x});
  return cast(minimum(maximum(rounded, Scalar::lowest(dtype).to_double()),
                      Scalar::highest(dtype).to_double()),
              dtype);
}

}  // namespace tensmith::ops
