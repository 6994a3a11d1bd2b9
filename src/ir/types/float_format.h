// Bit layouts of the floating-point formats with fewer than 32 bits.
#pragma once

#include "ir/types/dtype.h"

namespace tensmith::ir {

struct FloatFormat {
  // How infinities and NaN are encoded.
  enum class NonFiniteEncoding {
    kIeee,        // The largest exponent holds the infinities and NaN.
    kNanAllOnes,  // All ones, with either sign, encodes NaN.
    kNanNegativeZero,
    kNone,
    kExponentOnly,  // Like kNanAllOnes, with no sign, no mantissa and no zero.
  };

  DType dtype;
  const char* name;  // As in DLPack and ml_dtypes.
  unsigned mantissa_bits;
  int bias;
  NonFiniteEncoding non_finite;

  uint32_t get_sign_mask() const {
    return 1U << (dtype.bits - (non_finite == NonFiniteEncoding::kExponentOnly ? 0U : 1U));
  }
  uint32_t get_max_finite_bits() const;
  // The encoding on overflow: infinity if representable, else NaN, else the maximum finite value.
  uint32_t get_overflow_bits() const {
    return get_max_finite_bits() + (non_finite == NonFiniteEncoding::kNone ? 0 : 1);
  }
  // The encoding of NaN; negative zero in a format without NaN.
  uint32_t get_nan_bits() const;

  double decode(uint32_t encoded_bits) const;
  // Rounds to the nearest, and ties to even.
  uint32_t encode(double value) const;
};

// The bit layout of float32, through which the other formats are converted.
namespace float32 {
inline constexpr unsigned kMantissaBits = 23;
inline constexpr int kBias = 127;
inline constexpr uint32_t kInfinity = 0x7F800000;
inline constexpr uint32_t kNan = 0x7FC00000;
}  // namespace float32

const FloatFormat& get_float_format(DType dtype);

}  // namespace tensmith::ir
