#include "schedule/common/vector_math.h"

#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "ir/types/float_format.h"
#include "support/containers.h"

namespace tensmith::schedule {
namespace {

using ir::float32::kBias;
using ir::float32::kMantissaBits;
using loop::Value;
using enum ir::ScalarOp;

// Minimax fits for relative error, lowest power first.
// exp(r) for |r| <= ln(2) / 2.
constexpr double kExpSeries[] = {1,           0.999999708,  0.499991477,
                                 0.166676336, 0.0418981827, 0.00829068426};
// erf(x) / x in powers of x^2, for |x| <= 3.85.
constexpr double kErfNumerator[] = {1.12837915,    0.187899764,    0.052479974,
                                    0.00367401712, 0.000285676428, 2.10826072e-06};
constexpr double kErfDenominator[] = {
    1, 0.499854704, 0.113129809, 0.0147850669, 0.00114552129, 3.87318032e-05};
// tanh(x) / x in powers of x^2, for |x| <= 9.
constexpr double kTanhNumerator[] = {0.999999979, 0.133810257, 0.00349558821, 2.06090839e-05,
                                     1.33546636e-08};
constexpr double kTanhDenominator[] = {1, 0.467143413, 0.0258769825, 0.000328563497, 7.7765592e-07};
// The Taylor series of log((1 + s) / (1 - s)) / s in powers of s^2.
constexpr double kLogSeries[] = {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11};
constexpr size_t kLogTermsForFloat32 = 5;

// 1 / first!, sign / (first + step)!, 1 / (first + 2 step)!, ...
template <size_t Terms>
constexpr std::array<double, Terms> compute_inverse_factorials(int first, int step, double sign) {
  std::array<double, Terms> series{};
  double term = 1;
  int reached = 0;
  for (size_t i = 0; i < Terms; ++i, term *= sign) {
    while (reached < first + static_cast<int>(i) * step) term /= ++reached;
    series[i] = term;
  }
  return series;
}

// More Taylor series: exp(r) to 32 bits and expm1(r) / r, for |r| <= ln(2) / 2; sin(r) / r and
// cos(r) in powers of r^2, for |r| <= pi / 4.
constexpr auto kLongExpSeries = compute_inverse_factorials<9>(0, 1, 1);
constexpr auto kExpm1Series = compute_inverse_factorials<7>(1, 1, 1);
constexpr auto kSinSeries = compute_inverse_factorials<5>(1, 2, -1);
constexpr auto kCosSeries = compute_inverse_factorials<6>(0, 2, -1);

// pi / 2 in two parts; multiples of the first by up to 2^25 are exact in float64.
constexpr double kHalfPiHigh = 0x1.921fb54p0;
constexpr double kHalfPiLow = 0x1.10b4611a62633p-30;

// ln(2) in two parts; multiples of the first by an exponent are exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

class FloatMath {
 public:
  explicit FloatMath(loop::Builder& builder) : builder_(builder) {}

  Value exp(Value x) {
    constexpr double kUnderflowThreshold = -104;
    const auto [integer_part, remainder] = reduce_range_by_ln2(x, kUnderflowThreshold);
    // Scaling a zero avoids the underflow microcode assist on Intel CPUs in masked softmax.
    const Value fraction = emit_op(kSelect, emit_op(kLess, x, create_float32(kUnderflowThreshold)),
                                   create_float32(0), emit_polynomial(kExpSeries, remainder));
    return emit_op(kScaleByPowerOfTwo, fraction, integer_part);
  }

  // Bitwise equal to exp in fewer instructions: one scale factor, which reaches 0, suffices.
  Value exp_nonpositive(Value x) {
    constexpr int kLowestExponent = -151;
    const Value bounded = emit_op(kMax, x, create_float32(kLowestExponent * std::numbers::ln2));
    const Value rounding_magic = create_float32(kRoundingMagic - kLowestExponent);
    const Value shifted =
        emit_op(kMulAdd, bounded, create_float32(std::numbers::log2e), rounding_magic);
    const Value exponent = builder_.compute(kBitcast, {shifted}, ir::kInt32);
    const Value factor = builder_.compute(
        kBitcast, {emit_op(kShiftLeft, exponent, create_int32(kMantissaBits))}, ir::kFloat32);
    const auto series =
        map(kExpSeries, [](double term) { return std::ldexp(term, kLowestExponent + kBias); });
    return emit_op(kMul,
                   emit_polynomial(series, subtract_ln2_multiple(
                                               bounded, emit_op(kSub, shifted, rounding_magic))),
                   factor);
  }

  Value expm1(Value x) {
    constexpr double kSaturationThreshold = -20;
    const auto [integer_part, remainder] = reduce_range_by_ln2(x, kSaturationThreshold);
    const Value is_small = emit_op(kEqual, integer_part, create_float32(0));
    const Value near_zero = emit_op(kMul, emit_op(kSelect, is_small, x, remainder),
                                    emit_polynomial(kExpm1Series, remainder));
    // Halved, since 2^integer_part may overflow where the result does not.
    const Value scale = emit_op(kScaleByPowerOfTwo, create_float32(0.5), integer_part);
    const Value half =
        emit_op(kMulAdd, scale, near_zero, emit_op(kSub, scale, create_float32(0.5)));
    return emit_op(kSelect, is_small, near_zero, emit_op(kAdd, half, half));
  }

  Value log(Value x) {
    const auto [integer_part, fraction] = split_exponent_and_fraction(x);
    const Value series = emit_log_near_one(fraction, std::span(kLogSeries, kLogTermsForFloat32));
    return fix_log_special_cases(
        x, emit_op(kMulAdd, integer_part, create_float32(kLn2High),
                   emit_op(kMulAdd, integer_part, create_float32(kLn2Low), series)));
  }

  Value log1p(Value x) {
    const Value sum = emit_op(kAdd, x, create_float32(1));
    // First-order correction for the rounding error of the sum. It is NaN at -1 and infinity.
    const Value rounding_error =
        emit_op(kDiv, emit_op(kSub, x, emit_op(kSub, sum, create_float32(1))), sum);
    const Value result = emit_op(kAdd, log(sum),
                                 emit_op(kSelect, emit_op(kEqual, rounding_error, rounding_error),
                                         rounding_error, create_float32(0)));
    return emit_op(kSelect, emit_op(kEqual, sum, create_float32(1)), x, result);
  }

  Value pow(Value x, Value y) {
    const Value magnitude = emit_op(kAbs, x);
    const Value is_integer_exponent = is_integer(y);
    const Value is_odd = emit_op(kAnd, is_integer_exponent,
                                 emit_op(kNot, is_integer(emit_op(kMul, y, create_float32(0.5)))));
    const Value has_sign =
        emit_op(kLess, builder_.compute(kBitcast, {x}, ir::kInt32), create_int32(0));
    const Value is_negative = emit_op(kAnd, emit_op(kLess, x, create_float32(0)),
                                      emit_op(kLess, magnitude, create_float32(HUGE_VAL)));
    const Value is_unit =
        emit_op(kAnd, emit_op(kEqual, magnitude, create_float32(1)), is_integer_exponent);
    const Value is_one = emit_op(kOr, emit_op(kOr, is_unit, emit_op(kEqual, x, create_float32(1))),
                                 emit_op(kEqual, y, create_float32(0)));
    Value result =
        emit_op(kSelect, is_one, create_float32(1), emit_positive_base_pow(magnitude, y));
    result = emit_op(kSelect, emit_op(kAnd, has_sign, is_odd), emit_op(kNeg, result), result);
    return emit_op(kSelect, emit_op(kAnd, is_negative, emit_op(kNot, is_integer_exponent)),
                   create_float32(NAN), result);
  }

  // `function` is kSin or kCos. Range reduction in float64 keeps accuracy near the zeros.
  Value emit_sin_or_cos(ir::ScalarOp function, Value x) {
    constexpr double kLargestReduced = 0x1p25;
    const Value x_float64 = builder_.cast(x, ir::kFloat64);
    const Value shifted = emit_op(kMulAdd, x_float64, create_float64(2 * std::numbers::inv_pi),
                                  create_float64(kRoundingMagicFloat64));
    const Value quadrant_count = emit_op(kSub, shifted, create_float64(kRoundingMagicFloat64));
    const Value remainder = builder_.cast(
        emit_op(kMulAdd, quadrant_count, create_float64(-kHalfPiLow),
                emit_op(kMulAdd, quadrant_count, create_float64(-kHalfPiHigh), x_float64)),
        ir::kFloat32);
    Value quadrant = builder_.cast(builder_.compute(kBitcast, {shifted}, ir::kInt64), ir::kInt32);
    if (function == kCos) quadrant = emit_op(kAdd, quadrant, create_int32(1));
    auto is_bit_clear = [&](int bit) {
      return emit_op(kEqual, emit_op(kAnd, quadrant, create_int32(bit)), create_int32(0));
    };
    const Value square = emit_op(kMul, remainder, remainder);
    const Value unsigned_result = emit_op(
        kSelect, is_bit_clear(1), emit_op(kMul, remainder, emit_polynomial(kSinSeries, square)),
        emit_polynomial(kCosSeries, square));
    const Value reduced =
        emit_op(kSelect, is_bit_clear(2), unsigned_result, emit_op(kNeg, unsigned_result));

    // Floats this large are more than pi apart, so they fall back to the C library.
    const loop::Local result = builder_.create_local(reduced);
    const Value is_huge = emit_op(kLess, create_float32(kLargestReduced), emit_op(kAbs, x));
    builder_.emit_if(builder_.reduce_lanes(kMax, is_huge), [&] {
      builder_.write_local(result, emit_op(kSelect, is_huge, emit_op(function, x), reduced));
    });
    return builder_.read_local(result);
  }

  // An odd rational function that reaches 1 at `limit`. Beyond `limit` only the factor x grows, so
  // the clamped result is exactly 1 or -1.
  Value emit_saturating_rational(Value x, double limit, std::span<const double> numerator,
                                 std::span<const double> denominator) {
    const Value square = emit_op(kMin, emit_op(kMul, x, x), create_float32(limit * limit));
    const Value ratio =
        emit_op(kDiv, emit_polynomial(numerator, square), emit_polynomial(denominator, square));
    return clamp(emit_op(kMul, x, ratio), -1, 1);
  }

 private:
  // Adding one of these rounds to an integer on every instruction set.
  static constexpr double kRoundingMagic = 0x1.8p23;
  static constexpr double kRoundingMagicFloat64 = 0x1.8p52;

  // x = first * ln(2) + second, with an integer first, for x from `lowest` until exp overflows.
  std::pair<Value, Value> reduce_range_by_ln2(Value x, double lowest) {
    constexpr double kOverflowThreshold = 89;
    const Value bounded = clamp(x, lowest, kOverflowThreshold);
    const Value rounding_magic = create_float32(kRoundingMagic);
    const Value integer_part = emit_op(
        kSub, emit_op(kMulAdd, bounded, create_float32(std::numbers::log2e), rounding_magic),
        rounding_magic);
    return {integer_part, subtract_ln2_multiple(bounded, integer_part)};
  }

  Value subtract_ln2_multiple(Value x, Value multiple) {
    return emit_op(kMulAdd, multiple, create_float32(-kLn2Low),
                   emit_op(kMulAdd, multiple, create_float32(-kLn2High), x));
  }

  // x = 2^first * second, with the second in [sqrt(1/2), sqrt(2)).
  std::pair<Value, Value> split_exponent_and_fraction(Value x) {
    const Value is_subnormal = emit_op(kLess, x, create_float32(0x1p-126));
    const Value normal =
        emit_op(kSelect, is_subnormal, emit_op(kMul, x, create_float32(0x1p23)), x);
    const Value bits = builder_.compute(kBitcast, {normal}, ir::kInt32);
    const Value lowest =
        create_int32(ir::Scalar::from_double(ir::kFloat32, std::numbers::sqrt2 / 2).bits);
    const Value exponent =
        emit_op(kShiftRight, emit_op(kSub, bits, lowest), create_int32(kMantissaBits));
    const Value fraction = builder_.compute(
        kBitcast, {emit_op(kSub, bits, emit_op(kShiftLeft, exponent, create_int32(kMantissaBits)))},
        ir::kFloat32);
    return {
        emit_op(kSub, builder_.cast(exponent, ir::kFloat32),
                emit_op(kSelect, is_subnormal, create_float32(kMantissaBits), create_float32(0))),
        fraction};
  }

  Value emit_log_near_one(Value x, std::span<const double> series) {
    const Value one = create_literal_like(x, 1);
    const Value s = emit_op(kDiv, emit_op(kSub, x, one), emit_op(kAdd, x, one));
    return emit_op(kMul, s, emit_polynomial(series, emit_op(kMul, s, s)));
  }

  // Returns `regular_result` where x is positive and finite, and log(x) elsewhere.
  Value fix_log_special_cases(Value x, Value regular_result) {
    Value result = emit_op(kSelect, emit_op(kLess, x, create_float32(HUGE_VAL)), regular_result, x);
    result = emit_op(kSelect, emit_op(kLess, x, create_float32(0)), create_float32(NAN), result);
    return emit_op(kSelect, emit_op(kEqual, x, create_float32(0)), create_float32(-HUGE_VAL),
                   result);
  }

  // In float64, since y magnifies the error of the logarithm. Powers that fit float32 are exact.
  Value emit_positive_base_pow(Value x, Value y) {
    constexpr double kOutOfRange = 200;
    auto to_float64 = [&](Value value) { return builder_.cast(value, ir::kFloat64); };
    const auto [exponent, fraction] = split_exponent_and_fraction(x);
    const Value log2 = emit_op(kMulAdd, emit_log_near_one(to_float64(fraction), kLogSeries),
                               create_float64(std::numbers::log2e),
                               to_float64(fix_log_special_cases(x, exponent)));
    const Value power = clamp(emit_op(kMul, to_float64(y), log2), -kOutOfRange, kOutOfRange);
    const Value integer_part =
        emit_op(kSub, emit_op(kAdd, power, create_float64(kRoundingMagicFloat64)),
                create_float64(kRoundingMagicFloat64));
    const Value remainder =
        emit_op(kMul, emit_op(kSub, power, integer_part), create_float64(std::numbers::ln2));
    return emit_op(kScaleByPowerOfTwo,
                   builder_.cast(emit_polynomial(kLongExpSeries, remainder), ir::kFloat32),
                   builder_.cast(integer_part, ir::kFloat32));
  }

  Value is_integer(Value x) { return emit_op(kEqual, emit_op(kFloor, x), x); }

  template <typename... Operands>
  Value emit_op(ir::ScalarOp operation, Operands... operands) {
    return builder_.compute(operation, {operands...});
  }
  Value create_float32(double value) { return builder_.literal(ir::kFloat32, value); }
  Value create_float64(double value) { return builder_.literal(ir::kFloat64, value); }
  Value create_literal_like(Value x, double value) { return builder_.literal(x.type.dtype, value); }
  Value create_int32(int64_t value) {
    return builder_.literal(ir::Scalar::from_integer(ir::kInt32, value));
  }
  Value clamp(Value x, double low, double high) {
    const Value raised = emit_op(kMax, x, create_literal_like(x, low));
    return emit_op(kMin, raised, create_literal_like(x, high));
  }

  Value emit_polynomial(std::span<const double> coefficients, Value x) {
    Value sum = create_literal_like(x, coefficients.back());
    for (size_t i = coefficients.size() - 1; i-- > 0;) {
      sum = emit_op(kMulAdd, sum, x, create_literal_like(x, coefficients[i]));
    }
    return sum;
  }

  loop::Builder& builder_;
};

}  // namespace

Value emit_scalar_op(loop::Builder& builder, ir::ScalarOp op, std::vector<Value> operands,
                     ir::DType result) {
  if (op == kCopy) return operands[0];
  // GPU math libraries use the special function units, but their pow is not exact.
  if (result == ir::kFloat32 && (!builder.is_gpu_kernel() || op == kPow)) {
    FloatMath math(builder);
    if (op == kExp) return math.exp(operands[0]);
    if (op == kLog) return math.log(operands[0]);
    if (op == kExpm1) return math.expm1(operands[0]);
    if (op == kLog1p) return math.log1p(operands[0]);
    if (op == kPow) return math.pow(operands[0], operands[1]);
    if (op == kSin || op == kCos) return math.emit_sin_or_cos(op, operands[0]);
    if (op == kErf)
      return math.emit_saturating_rational(operands[0], 3.85, kErfNumerator, kErfDenominator);
    if (op == kTanh)
      return math.emit_saturating_rational(operands[0], 9, kTanhNumerator, kTanhDenominator);
  }
  return builder.compute(op, std::move(operands), result);
}

Value emit_exp_nonpositive(loop::Builder& builder, Value x) {
  if (x.type.dtype != ir::kFloat32 || builder.is_gpu_kernel()) return builder.compute(kExp, {x});
  return FloatMath(builder).exp_nonpositive(x);
}

}  // namespace tensmith::schedule
