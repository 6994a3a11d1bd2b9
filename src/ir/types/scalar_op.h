// Operations on single elements, shared by the graph IR and the loop IR.
#pragma once

#include <span>
#include <string_view>

#include "ir/types/dtype.h"

namespace tensmith::ir {

// Integer arithmetic wraps. No operation traps or is undefined for any input.
enum class ScalarOp {
  kCopy,
  kCast,     // Floats convert to integers by truncation.
  kBitcast,  // Between types of one width.
  kSelect,   // condition, if true, if false
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate toward zero, and give 0 for a zero divisor.
  kRem,  // Takes the sign of the dividend.
  kMin,  // Propagates NaN, as does kMax.
  kMax,
  kMulAdd,  // a * b + c, with one rounding where the target can.
  kNeg,
  kAbs,
  kEqual,
  kLess,
  kLessEqual,
  kAnd,  // Bitwise on integers, like the next three.
  kOr,
  kXor,
  kNot,
  kShiftLeft,  // A shift by the bit width or more shifts out all bits.
  kShiftRight,
  kFloor,
  kCeil,
  kRound,  // Ties go to even.
  kSqrt,
  kScaleByPowerOfTwo,  // a * 2^b for an integer b with |b| <= 250; float32 only.
  kExp,
  kLog,
  kErf,
  kTanh,
  kPow,
  kExpm1,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
};

enum class TypeClass { kAny, kNumber, kFloat, kInteger, kBits };

struct ScalarOpInfo {
  std::string_view name;  // For the transcendental functions, the C library's name.
  int arity;
  TypeClass operand_class;
  int cost;  // Approximate, in vector instructions.
};

const ScalarOpInfo& get_op_info(ScalarOp op);

// Throws InvalidInput for operand dtypes that `op` does not support. Only casts use `requested`.
DType infer_result_dtype(ScalarOp op, std::span<const DType> operands, DType requested = {});

// The identity element of kAdd, kMul, kMin or kMax.
Scalar get_reduction_identity(ScalarOp op, DType dtype);

}  // namespace tensmith::ir
