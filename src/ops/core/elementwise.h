// Arithmetic and logic on tensors, with NumPy's broadcasting.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

Value apply_op(ScalarOp op, const Values& operands);
Value cast(Value x, DType dtype);

// A tensor, or a literal that takes the dtype of the other operand.
class Operand {
 public:
  Operand(Value value) : value_(value) {}         // NOLINT(google-explicit-constructor)
  Operand(double literal) : literal_(literal) {}  // NOLINT(google-explicit-constructor)

  Value to_value(const Operand& other) const {
    return value_ ? value_ : create_scalar_like(other.value_, literal_);
  }

 private:
  Value value_;
  double literal_ = 0;
};

inline Value apply_binary(ScalarOp op, const Operand& a, const Operand& b) {
  return apply_op(op, {a.to_value(b), b.to_value(a)});
}

inline Value operator+(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kAdd, a, b);
}
inline Value operator-(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kSub, a, b);
}
inline Value operator*(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kMul, a, b);
}
inline Value operator/(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kDiv, a, b);
}
inline Value operator<(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kLess, a, b);
}
inline Value operator>(const Operand& a, const Operand& b) { return b < a; }
inline Value operator<=(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kLessEqual, a, b);
}
inline Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Value operator&(Value a, Value b) { return apply_binary(ScalarOp::kAnd, a, b); }
inline Value operator|(Value a, Value b) { return apply_binary(ScalarOp::kOr, a, b); }
inline Value operator~(Value x) { return apply_op(ScalarOp::kNot, {x}); }
inline Value operator-(Value x) { return apply_op(ScalarOp::kNeg, {x}); }
inline Value equal(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kEqual, a, b);
}
inline Value minimum(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kMin, a, b);
}
inline Value maximum(const Operand& a, const Operand& b) {
  return apply_binary(ScalarOp::kMax, a, b);
}
inline Value abs(Value x) { return apply_op(ScalarOp::kAbs, {x}); }
inline Value sqrt(Value x) { return apply_op(ScalarOp::kSqrt, {x}); }
inline Value exp(Value x) { return apply_op(ScalarOp::kExp, {x}); }
inline Value log(Value x) { return apply_op(ScalarOp::kLog, {x}); }
inline Value tanh(Value x) { return apply_op(ScalarOp::kTanh, {x}); }
inline Value where(Value condition, const Operand& a, const Operand& b) {
  return apply_op(ScalarOp::kSelect, {condition, a.to_value(b), b.to_value(a)});
}

// The result has the type of `base`; the exponent may have another.
Value power(Value base, Value exponent);
// The remainder that takes the sign of the divisor.
Value modulo(Value a, Value b);
Value sign(Value x);
Value is_nan(Value x);

}  // namespace tensmith::ops
