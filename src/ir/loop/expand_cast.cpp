#include "ir/loop/expand_cast.h"

#include <cmath>
#include <initializer_list>
#include <utility>

#include "ir/types/float_format.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::loop {
namespace {

using ir::FloatFormat;
using ir::kFloat32;
using ir::kFloat64;
using ir::kUInt32;
using enum ScalarOp;
using enum FloatFormat::NonFiniteEncoding;
using namespace ir::float32;  // NOLINT(google-build-using-namespace)

DType get_bits_dtype(DType dtype) {
  return {DType::Kind::kUInt, static_cast<uint8_t>(dtype.get_byte_size() * 8)};
}

uint32_t get_bias_adjustment(const FloatFormat& format) {
  return static_cast<uint32_t>(kBias - format.bias) << kMantissaBits;
}

class CastExpander {
 public:
  explicit CastExpander(std::span<const DType> native_dtypes) : native_dtypes_(native_dtypes) {}

  bool is_native(DType from, DType to) const {
    if (from == kFloat32) std::swap(from, to);
    return !to.is_storage_only() &&
           (!from.is_storage_only() || (to == kFloat32 && contains(native_dtypes_, from)));
  }

  StatementBlock expand(DType from, DType to) && {
    emit_cast({0, {from}}, to);
    return std::move(block_);
  }

 private:
  Value emit_cast(Value x, DType to) {
    const DType from = x.type.dtype;
    if (is_native(from, to)) return from == to ? x : emit_op(kCast, {x}, to);
    if (from.is_storage_only())
      return emit_cast(from.is_float() ? decode_float(x) : extend_integer(x), to);
    if (!to.is_float()) return truncate_integer(x, to);
    return from == kFloat32 ? encode_float(x, to) : emit_cast(round_to_odd(x), to);
  }

  Value extend_integer(Value x) {
    const int unused_bits = 8 - x.type.dtype.bits;
    const Value byte = emit_op(kBitcast, {x}, {x.type.dtype.kind, 8});
    return emit_cast(emit_op(kShiftRight, emit_op(kShiftLeft, byte, unused_bits), unused_bits),
                     ir::kInt8);
  }

  Value truncate_integer(Value x, DType to) {
    Value wrapped = emit_op(kAnd, emit_cast(x, ir::kInt8), (1 << to.bits) - 1);
    if (const DType from = x.type.dtype; from.is_float()) {
      // A float that is out of range gives zero, as in ml_dtypes.
      const Value below_max = emit_op(kLess, x, Scalar::highest(to).to_integer() + 1);
      const Value above_min =
          emit_op(kLess, {emit_integer(Scalar::lowest(to).to_integer() - 1, from), x});
      wrapped = emit_op(
          kSelect, {emit_op(kAnd, {above_min, below_max}), wrapped, emit_integer(0, ir::kInt8)});
    }
    return emit_op(kBitcast, {wrapped}, to);
  }

  Value decode_float(Value x) {
    const FloatFormat& format = get_float_format(x.type.dtype);
    if (is_native(format.dtype, kFloat32)) return emit_cast(x, kFloat32);
    const Value encoding = emit_cast(emit_bits(x), kUInt32);
    const unsigned shift = kMantissaBits - format.mantissa_bits;
    if (format.dtype == ir::kBFloat16)
      return emit_op(kBitcast, {emit_op(kShiftLeft, encoding, shift)}, kFloat32);

    const Value magnitude = emit_op(kAnd, encoding, format.get_sign_mask() - 1);
    const Value aligned = emit_op(kShiftLeft, magnitude, shift);
    const bool is_unsigned = format.non_finite == kExponentOnly;
    const Value subnormal =
        is_unsigned ? emit_float(format.decode(0))
                    : emit_op(kMul, {emit_cast(emit_cast(magnitude, ir::kInt32), kFloat32),
                                     emit_float(format.decode(1))});
    const Value normal_bits = emit_op(kAdd, aligned, get_bias_adjustment(format));
    const Value subnormal_bits = emit_bits(subnormal);
    Value bits = emit_op(kSelect, {emit_op(kLess, magnitude, 1U << format.mantissa_bits),
                                   subnormal_bits, normal_bits});
    if (format.non_finite == kNanNegativeZero) {
      bits = emit_op(kSelect,
                     {emit_op(kEqual, encoding, format.get_nan_bits()), emit_integer(kNan), bits});
    } else if (format.non_finite != kNone) {
      const Value non_finite = emit_op(kOr, aligned, format.non_finite == kIeee ? kInfinity : kNan);
      const Value max_finite = emit_integer(format.get_max_finite_bits());
      bits = emit_op(kSelect, {emit_op(kLess, {max_finite, magnitude}), non_finite, bits});
    }
    if (!is_unsigned) {
      const Value sign = emit_op(kAnd, encoding, format.get_sign_mask());
      bits = emit_op(kOr, {bits, emit_op(kShiftLeft, sign, 32 - format.dtype.bits)});
    }
    return emit_op(kBitcast, {bits}, kFloat32);
  }

  Value encode_float(Value x, DType to) {
    const FloatFormat& format = get_float_format(to);
    internal_assert(format.non_finite != kExponentOnly, "casts to {} are expanded in the graph",
                    format.name);
    // Round to nearest even: add half an ULP minus one, plus the lowest retained bit.
    const unsigned shift = kMantissaBits - format.mantissa_bits;
    const Value absolute = emit_abs(x);
    const Value magnitude = emit_bits(absolute);
    const Value lowest_bit = emit_op(kAnd, emit_op(kShiftRight, magnitude, shift), 1);
    const Value rounded =
        emit_op(kAdd, {magnitude, emit_op(kAdd, lowest_bit, (1U << (shift - 1)) - 1)});
    Value encoding =
        emit_op(kShiftRight, emit_op(kSub, rounded, get_bias_adjustment(format)), shift);
    if (format.bias != kBias) {
      // Adding this constant rounds a subnormal into the low bits of the sum.
      const Value magic = emit_float(std::ldexp(format.decode(1), kMantissaBits));
      const Value subnormal =
          emit_op(kSub, {emit_bits(emit_op(kAdd, {absolute, magic})), emit_bits(magic)});
      const Value normal = emit_op(kMin, encoding, format.get_overflow_bits());
      const Value min_normal = emit_float(std::ldexp(1, 1 - format.bias));
      encoding = emit_op(kSelect, {emit_op(kLess, {absolute, min_normal}), subnormal, normal});
    }
    const Value is_nan = emit_op(kNot, {emit_op(kEqual, {x, x})});
    encoding = emit_op(kSelect, {is_nan, emit_integer(format.get_nan_bits()), encoding});
    Value sign =
        emit_op(kAnd, emit_op(kShiftRight, emit_bits(x), 32 - to.bits), format.get_sign_mask());
    if (format.non_finite == kNanNegativeZero)
      sign = emit_op(kSelect, {emit_op(kEqual, encoding, 0), emit_integer(0), sign});
    return emit_op(kBitcast, {emit_cast(emit_op(kOr, {encoding, sign}), get_bits_dtype(to))}, to);
  }

  // Converts to float32 with a sticky lowest bit, which avoids double rounding in a later
  // conversion to a smaller float.
  Value round_to_odd(Value x) {
    const DType from = x.type.dtype;
    if (from.bits < 32) return emit_cast(x, kFloat32);
    Value wide = emit_cast(x, kFloat64);
    if (from.is_integer() && from.bits == 64) {
      constexpr int64_t kLostBits = 0x7FF;  // Bits that float64 may not represent.
      const Value sticky = emit_op(kAdd, emit_op(kAnd, x, kLostBits), kLostBits);
      const Value odd = emit_op(kAnd, emit_op(kOr, {x, sticky}), ~kLostBits);
      const Value is_exact = emit_op(kLess, emit_abs(wide), int64_t{1} << 53);
      wide = emit_op(kSelect, {is_exact, wide, emit_cast(odd, kFloat64)});
    }
    const Value nearest = emit_cast(wide, kFloat32);
    const Value round_trip = emit_cast(nearest, kFloat64);
    const Value is_rounded_away = emit_op(kLess, {emit_abs(wide), emit_abs(round_trip)});
    const Value truncated =
        emit_op(kSub, {emit_bits(nearest), emit_cast(is_rounded_away, kUInt32)});
    const Value is_inexact =
        emit_op(kOr, {emit_op(kLess, {round_trip, wide}), emit_op(kLess, {wide, round_trip})});
    return emit_op(kBitcast, {emit_op(kOr, {truncated, emit_cast(is_inexact, kUInt32)})}, kFloat32);
  }

  // Clears the sign bit, because kAbs is an optimization barrier in LLVM IR.
  Value emit_abs(Value x) {
    const DType dtype = x.type.dtype;
    const int64_t mask = Scalar::highest({DType::Kind::kInt, dtype.bits}).to_integer();
    return emit_op(kBitcast, {emit_op(kAnd, emit_bits(x), mask)}, dtype);
  }
  Value emit_bits(Value x) { return emit_op(kBitcast, {x}, get_bits_dtype(x.type.dtype)); }
  Value emit_integer(int64_t value, DType dtype = kUInt32) {
    return append_instruction(Literal{Scalar::from_integer(dtype, value)}, dtype);
  }
  Value emit_float(double value) {
    return append_instruction(Literal{Scalar::from_double(kFloat32, value)}, kFloat32);
  }
  Value emit_op(ScalarOp op, Value lhs, int64_t rhs) {
    return emit_op(op, {lhs, emit_integer(rhs, lhs.type.dtype)});
  }
  Value emit_op(ScalarOp op, std::initializer_list<Value> operands, DType requested = {}) {
    const auto dtypes = map(operands, [](const Value& operand) { return operand.type.dtype; });
    return append_instruction(Compute{op, operands}, infer_result_dtype(op, dtypes, requested));
  }
  template <typename Operation>
  Value append_instruction(Operation operation, DType dtype) {
    const Value result{static_cast<int>(block_.size()) + 1, {dtype}};
    block_.push_back({std::move(operation), result});
    return result;
  }

  std::span<const DType> native_dtypes_;
  StatementBlock block_;
};

}  // namespace

StatementBlock expand_cast(DType from, DType to, std::span<const DType> native_dtypes) {
  CastExpander expander(native_dtypes);
  return expander.is_native(from, to) ? StatementBlock() : std::move(expander).expand(from, to);
}

}  // namespace tensmith::loop
