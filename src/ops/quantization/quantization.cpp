#include "ops/quantization/quantization.h"

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {

Value broadcast_parameter(Value parameter, Value x, int64_t axis, int64_t block_size) {
  if (!parameter) return parameter;
  if (block_size < 0) throw_invalid_input("block_size must not be negative, got {}", block_size);
  if (block_size == 0 && get_element_count(parameter.shape()) == 1) return reshape(parameter, {});
  if (parameter.rank() == 0) return parameter;
  const std::string message =
      fmt::format("the scale or zero point {} must have one entry for each {} along axis {} of {}",
                  to_string(parameter.type()),
                  block_size == 0 ? "index" : fmt::format("block of {}", block_size), axis,
                  to_string(x.type()));
  if (parameter.rank() != (block_size == 0 ? 1 : x.rank())) throw InvalidInput(message);
  const int normalized_axis = normalize_axis(axis, x.rank());
  if (block_size == 0)
    return broadcast_to(align_to_axis(parameter, normalized_axis, x.rank()), x.shape());

  Shape blocks = x.shape();
  blocks[normalized_axis] = ceil_div(blocks[normalized_axis], block_size);
  for (int i = 0; i < x.rank(); ++i)
    require_equal(x.graph(), parameter.extent(i), blocks[i], message);
  return view(assume_shape(parameter, blocks), x.shape(), [&](Index i) {
    i[normalized_axis] = floor_div(i[normalized_axis], block_size);
    return i;
  });
}

Value subtract_zero_point(Value x, Value zero_point) {
  const DType compute_dtype = x.dtype().is_float() ? ir::kFloat32 : ir::kInt32;
  if (!zero_point) return cast(x, compute_dtype);
  if (zero_point.dtype() != x.dtype()) {
    throw_invalid_input("the zero point must have the dtype of the input {}, got {}",
                        to_string(x.type()), to_string(zero_point.type()));
  }
  return cast(x, compute_dtype) - broadcast_to(cast(zero_point, compute_dtype), x.shape());
}

Value quantize(Value scaled, Value zero_point, DType dtype, bool saturate) {
  if (dtype.is_bool() || dtype.bits > (dtype.is_float() ? 8 : 16) || dtype == ir::kFloat8E8M0) {
    throw_invalid_input(
        "the quantized type must be an integer of at most 16 bits or a signed float of at most 8 "
        "bits, got {}",
        to_string(dtype));
  }
  Value y = dtype.is_float() ? scaled : apply_op(ScalarOp::kRound, {scaled});
  if (zero_point) y = y + broadcast_to(cast(zero_point, y.dtype()), y.shape());
  if (dtype.is_float()) return saturate ? saturating_cast(y, dtype) : cast(y, dtype);
  const double lowest = Scalar::lowest(dtype).to_double();
  // NaN fails the comparison, and so gets a value that is the same on every CPU.
  return cast(minimum(where(y > lowest, y, lowest), Scalar::highest(dtype).to_double()), dtype);
}

QuantizedTensor quantize_dynamically(Value x) {
  auto reduce_with_zero = [&](ScalarOp op) {
    // Reducing each row first lets the rows run in parallel.
    const Value rows = x.rank() > 1 ? reduce(op, x, {x.rank() - 1}) : x;
    return apply_binary(op, reshape(reduce(op, rows, iota_vector(0, x.rank())), {}), 0);
  };
  const Value min_value = reduce_with_zero(ScalarOp::kMin);
  const Value range = reduce_with_zero(ScalarOp::kMax) - min_value;
  const Value scale = where(equal(range, 0), 1, range / Scalar::highest(ir::kUInt8).to_double());
  const Value zero_point = quantize(-min_value / scale, {}, ir::kUInt8);
  return {quantize(x / scale, zero_point, ir::kUInt8), scale, zero_point};
}

Value reshape_matrix_parameter(Value parameter, int axis) {
  if (!parameter) return parameter;
  if (get_element_count(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 && axis == -2 ? unsqueeze(parameter, {1}) : parameter;
}

Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  Value lhs = subtract_zero_point(a, reshape_matrix_parameter(a_zero_point, -2));
  Value rhs = subtract_zero_point(b, reshape_matrix_parameter(b_zero_point, -1));
  const DType dtype = lhs.dtype().is_float() ? lhs.dtype() : rhs.dtype();
  return matmul(cast(lhs, dtype), cast(rhs, dtype));
}

Value requantize(Value accumulators, Value lhs_scale, Value rhs_scale, Value scale,
                 Value zero_point) {
  const Value factor = promote_to_compute_type(lhs_scale) * promote_to_compute_type(rhs_scale) /
                       promote_to_compute_type(reshape(scale, {}));
  // float32 may not represent `accumulators` exactly.
  const Value scaled = cast(accumulators, ir::kFloat64) *
                       broadcast_to(cast(factor, ir::kFloat64), accumulators.shape());
  return quantize(scaled, reshape(zero_point, {}), zero_point.dtype());
}

}  // namespace tensmith::ops
