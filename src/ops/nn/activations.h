// Activation functions.
#pragma once

#include <numbers>

#include "ops/core/elementwise.h"

namespace tensmith::ops {

inline Value relu(Value x) { return maximum(x, 0); }
inline Value leaky_relu(Value x, const Operand& slope) { return where(x < 0, x * slope, x); }
inline Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
inline Value softsign(Value x) { return x / (1 + abs(x)); }

inline Value hard_sigmoid(Value x, double slope, double offset) {
  return minimum(maximum(x * slope + offset, 0), 1);
}

inline Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

inline Value elu(Value x, double scale, double input_scale = 1) {
  return where(x < 0, scale * apply_op(ScalarOp::kExpm1, {x / input_scale}), x);
}

// Avoids overflow for large `x`, and underflow to 0 for very negative `x`.
inline Value softplus(Value x) { return relu(x) + apply_op(ScalarOp::kLog1p, {exp(-abs(x))}); }
inline Value mish(Value x) { return x * tanh(softplus(x)); }

inline Value gelu(Value x) {
  const Value half = x * 0.5;
  return half * (apply_op(ScalarOp::kErf, {x * (1 / std::numbers::sqrt2)}) + 1);
}

inline Value gelu_tanh(Value x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (tanh(x * (x * x * (0.044715 * kScale) + kScale)) + 1);
}

}  // namespace tensmith::ops
