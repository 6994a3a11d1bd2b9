#include "ir/types/float_format.h"

#include <algorithm>
#include <cmath>

#include "support/errors.h"

namespace tensmith::ir {
namespace {

using enum FloatFormat::NonFiniteEncoding;

// dtype, name, mantissa_bits, bias, non_finite
constexpr FloatFormat kFormats[] = {
    {kFloat16, "float16", 10, 15, kIeee},
    {kBFloat16, "bfloat16", 7, 127, kIeee},
    {kFloat8E4M3FN, "float8_e4m3fn", 3, 7, kNanAllOnes},
    {kFloat8E4M3FNUZ, "float8_e4m3fnuz", 3, 8, kNanNegativeZero},
    {kFloat8E5M2, "float8_e5m2", 2, 15, kIeee},
    {kFloat8E5M2FNUZ, "float8_e5m2fnuz", 2, 16, kNanNegativeZero},
    {kFloat8E8M0, "float8_e8m0fnu", 0, 127, kExponentOnly},
    {kFloat6E2M3, "float6_e2m3fn", 3, 1, kNone},
    {kFloat6E3M2, "float6_e3m2fn", 2, 3, kNone},
    {kFloat4E2M1, "float4_e2m1fn", 1, 1, kNone},
};

}  // namespace

uint32_t FloatFormat::get_max_finite_bits() const {
  if (non_finite == kIeee) return get_sign_mask() - (1U << mantissa_bits) - 1;
  return get_sign_mask() - (non_finite == kNanAllOnes || non_finite == kExponentOnly ? 2 : 1);
}

uint32_t FloatFormat::get_nan_bits() const {
  return get_max_finite_bits() + 1 + (non_finite == kIeee ? 1U << (mantissa_bits - 1) : 0);
}

double FloatFormat::decode(uint32_t encoded_bits) const {
  const uint32_t magnitude = encoded_bits & (get_sign_mask() - 1);
  const double sign = (encoded_bits & get_sign_mask()) != 0 ? -1 : 1;
  if (non_finite == kIeee && magnitude == get_overflow_bits()) return sign * HUGE_VAL;
  if (magnitude > get_max_finite_bits() ||
      (non_finite == kNanNegativeZero && encoded_bits == get_nan_bits()))
    return NAN;
  const int exponent = static_cast<int>(magnitude >> mantissa_bits);
  if (non_finite == kExponentOnly) return std::ldexp(1, exponent - bias);
  const uint32_t implicit_bit = 1U << mantissa_bits;
  return sign * std::ldexp(magnitude % implicit_bit + (exponent > 0 ? implicit_bit : 0),
                           std::max(exponent, 1) - bias - static_cast<int>(mantissa_bits));
}

uint32_t FloatFormat::encode(double value) const {
  if (std::isnan(value)) return get_nan_bits();
  const double magnitude = std::min(std::abs(value), 2 * decode(get_max_finite_bits()));
  const int exponent =
      std::max(std::ilogb(magnitude), (non_finite == kExponentOnly ? 0 : 1) - bias);
  const int shift = static_cast<int>(mantissa_bits);
  const double significand = std::nearbyint(std::ldexp(magnitude, shift - exponent));
  const auto encoded_bits = static_cast<uint32_t>(std::clamp<double>(
      std::ldexp(exponent + bias - 1, shift) + significand, 0, get_overflow_bits()));
  const bool has_sign =
      non_finite != kExponentOnly && (encoded_bits != 0 || non_finite != kNanNegativeZero);
  return has_sign && std::signbit(value) ? encoded_bits | get_sign_mask() : encoded_bits;
}

const FloatFormat& get_float_format(DType dtype) {
  const auto* format = std::ranges::find(kFormats, dtype, &FloatFormat::dtype);
  internal_assert(format != std::end(kFormats), "a {}-bit float has an entry in kFormats",
                  int{dtype.bits});
  return *format;
}

}  // namespace tensmith::ir
