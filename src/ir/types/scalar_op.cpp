#include "ir/types/scalar_op.h"

#include <iterator>

#include "support/errors.h"

namespace tensmith::ir {
namespace {

using enum TypeClass;

constexpr ScalarOpInfo make_libm_op_info(std::string_view name) {
  return {.name = name, .arity = 1, .operand_class = kFloat, .cost = 200};
}

// In the order of ScalarOp.
constexpr ScalarOpInfo kOps[] = {
    {.name = "copy", .arity = 1, .operand_class = kAny, .cost = 0},
    {.name = "cast", .arity = 1, .operand_class = kAny, .cost = 1},
    {.name = "bitcast", .arity = 1, .operand_class = kNumber, .cost = 0},
    {.name = "select", .arity = 3, .operand_class = kAny, .cost = 1},
    {.name = "add", .arity = 2, .operand_class = kNumber, .cost = 1},
    {.name = "sub", .arity = 2, .operand_class = kNumber, .cost = 1},
    {.name = "mul", .arity = 2, .operand_class = kNumber, .cost = 1},
    {.name = "div", .arity = 2, .operand_class = kNumber, .cost = 8},
    {.name = "rem", .arity = 2, .operand_class = kNumber, .cost = 100},
    {.name = "min", .arity = 2, .operand_class = kAny, .cost = 1},
    {.name = "max", .arity = 2, .operand_class = kAny, .cost = 1},
    {.name = "mul_add", .arity = 3, .operand_class = kNumber, .cost = 1},
    {.name = "neg", .arity = 1, .operand_class = kNumber, .cost = 1},
    {.name = "abs", .arity = 1, .operand_class = kNumber, .cost = 1},
    {.name = "equal", .arity = 2, .operand_class = kAny, .cost = 1},
    {.name = "less", .arity = 2, .operand_class = kNumber, .cost = 1},
    {.name = "less_equal", .arity = 2, .operand_class = kNumber, .cost = 1},
    {.name = "and", .arity = 2, .operand_class = kBits, .cost = 1},
    {.name = "or", .arity = 2, .operand_class = kBits, .cost = 1},
    {.name = "xor", .arity = 2, .operand_class = kBits, .cost = 1},
    {.name = "not", .arity = 1, .operand_class = kBits, .cost = 1},
    {.name = "shift_left", .arity = 2, .operand_class = kInteger, .cost = 1},
    {.name = "shift_right", .arity = 2, .operand_class = kInteger, .cost = 1},
    {.name = "floor", .arity = 1, .operand_class = kFloat, .cost = 1},
    {.name = "ceil", .arity = 1, .operand_class = kFloat, .cost = 1},
    {.name = "round", .arity = 1, .operand_class = kFloat, .cost = 1},
    {.name = "sqrt", .arity = 1, .operand_class = kFloat, .cost = 12},
    {.name = "scale_by_power_of_two", .arity = 2, .operand_class = kFloat, .cost = 1},
    {.name = "exp", .arity = 1, .operand_class = kFloat, .cost = 14},
    {.name = "log", .arity = 1, .operand_class = kFloat, .cost = 30},
    {.name = "erf", .arity = 1, .operand_class = kFloat, .cost = 22},
    {.name = "tanh", .arity = 1, .operand_class = kFloat, .cost = 20},
    {.name = "pow", .arity = 2, .operand_class = kFloat, .cost = 90},
    {.name = "expm1", .arity = 1, .operand_class = kFloat, .cost = 20},
    {.name = "log1p", .arity = 1, .operand_class = kFloat, .cost = 45},
    {.name = "sin", .arity = 1, .operand_class = kFloat, .cost = 35},
    {.name = "cos", .arity = 1, .operand_class = kFloat, .cost = 35},
    make_libm_op_info("tan"),
    make_libm_op_info("asin"),
    make_libm_op_info("acos"),
    make_libm_op_info("atan"),
    make_libm_op_info("sinh"),
    make_libm_op_info("cosh"),
    make_libm_op_info("asinh"),
    make_libm_op_info("acosh"),
    make_libm_op_info("atanh"),
};
static_assert(std::size(kOps) == static_cast<size_t>(ScalarOp::kAtanh) + 1);

bool is_in_type_class(DType dtype, TypeClass type_class) {
  switch (type_class) {
    case kNumber: return !dtype.is_bool();
    case kFloat: return dtype.is_float();
    case kInteger: return dtype.is_integer();
    case kBits: return !dtype.is_float();
    default: return true;
  }
}

}  // namespace

const ScalarOpInfo& get_op_info(ScalarOp op) { return kOps[static_cast<size_t>(op)]; }

DType infer_result_dtype(ScalarOp op, std::span<const DType> operands, DType requested) {
  const ScalarOpInfo& op_info = get_op_info(op);
  internal_assert(std::ssize(operands) == op_info.arity, "{} has {} operands, got {}", op_info.name,
                  op_info.arity, operands.size());
  if (op == ScalarOp::kSelect) {
    if (!operands[0].is_bool())
      throw_invalid_input("a condition must be bool, not {}", to_string(operands[0]));
    operands = operands.subspan(1);
  }
  const DType dtype = operands[0];
  for (const DType other : operands) {
    if (other != dtype) {
      throw_invalid_input("the operands of {} must have the same dtype, got {} and {}",
                          op_info.name, to_string(dtype), to_string(other));
    }
  }
  if (!is_in_type_class(dtype, op_info.operand_class))
    throw_invalid_input("{} does not support dtype {}", op_info.name, to_string(dtype));
  if (op == ScalarOp::kCast || op == ScalarOp::kBitcast) return requested;
  if (dtype.is_storage_only() && op != ScalarOp::kCopy && op != ScalarOp::kSelect) {
    throw_unsupported("{} does not support dtype {}; cast it to a wider type", op_info.name,
                      to_string(dtype));
  }
  switch (op) {
    case ScalarOp::kEqual:
    case ScalarOp::kLess:
    case ScalarOp::kLessEqual: return kBool;
    default: return dtype;
  }
}

Scalar get_reduction_identity(ScalarOp op, DType dtype) {
  if (op == ScalarOp::kMin) return Scalar::highest(dtype);
  if (op == ScalarOp::kMax) return Scalar::lowest(dtype);
  return Scalar::from_integer(dtype, op == ScalarOp::kMul ? 1 : 0);
}

}  // namespace tensmith::ir
