// Functions without branches or calls, so that loops over them become vector code.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace mamba {

// Relative error about 2e-7. Results under 2e-38 become 0, and those over 2e38 become infinite.
[[gnu::always_inline]] inline float approximate_exp(float x) {
  constexpr float kMinInput = -87.0F;
  constexpr float kMaxInput = 88.3F;
  // Adding this leaves the nearest integer, plus the exponent's bias, in a float's lowest bits.
  constexpr float kRoundingMagic = 12582912.0F + 127.0F;
  const float shifted = x * 1.44269504F + kRoundingMagic;
  const float exponent = shifted - kRoundingMagic;
  const float r = (x - exponent * 0.693359375F) + exponent * 2.12194440e-4F;  // ln 2, in two parts.
  const float series =
      1 + r * (1 + r * (1 / 2.0F +
                        r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F))))));
  const float result = series * std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23U);
  const float bounded = x < kMinInput ? 0.0F : result;
  return x > kMaxInput ? INFINITY : bounded;
}

[[gnu::always_inline]] inline float silu(float x) { return x / (1 + approximate_exp(-x)); }

// max(x, 0) + log(1 + e) for e = exp(-|x|), where the logarithm is 2 atanh(e / (2 + e)).
[[gnu::always_inline]] inline float softplus(float x) {
  const float e = approximate_exp(-std::fabs(x));
  const float s = e / (2 + e);
  const float q = s * s;
  const float series =
      1 +
      q * (1 / 3.0F +
           q * (1 / 5.0F + q * (1 / 7.0F + q * (1 / 9.0F + q * (1 / 11.0F + q * (1 / 13.0F))))));
  return (x > 0 ? x : 0.0F) + 2 * s * series;
}

}  // namespace mamba
