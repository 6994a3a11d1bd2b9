// Linear quantization: real = (quantized - zero point) * scale.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Broadcasts scales or zero points to `x`: per tensor, per index of `axis`, or per block of
// `block_size` indices of `axis`. An empty Value stays empty.
Value broadcast_parameter(Value parameter, Value x, int64_t axis, int64_t block_size = 0);

// `x` minus its zero point, which may be empty, as int32 or (for floats) float32.
Value subtract_zero_point(Value x, Value zero_point);

// Quantizes `scaled`, which is already divided by the scale. Integers round, with ties to even,
// before the zero point is added, and always saturate.
Value quantize(Value scaled, Value zero_point, DType dtype, bool saturate = true);

// Reshapes a per-tensor, per-row (`axis` -2) or per-column (-1) parameter to broadcast to a matrix.
Value reshape_matrix_parameter(Value parameter, int axis);
// (a - a_zero_point) @ (b - b_zero_point). The zero points may be empty.
Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point);
// Quantizes the integer result of a matmul or convolution with a per-tensor scale and zero point.
Value requantize(Value accumulators, Value lhs_scale, Value rhs_scale, Value scale,
                 Value zero_point);

struct QuantizedTensor {
  Value values;
  Value scale;
  Value zero_point;
};
// Quantizes to uint8 with the range [min(x, 0), max(x, 0)].
QuantizedTensor quantize_dynamically(Value x);

}  // namespace tensmith::ops
