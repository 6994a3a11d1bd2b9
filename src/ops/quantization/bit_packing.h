// Bit packing of small unsigned values along the last axis, least significant bit first.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Each group of `group_size` values is the base-`radix` digits, least significant first, of one
// integer of `bit_width()` bits.
class BitPackingFormat {
 public:
  // Throws InvalidInput unless a digit fits a byte and a group fits int64.
  BitPackingFormat(int64_t radix, int64_t group_size);
  static BitPackingFormat from_bit_width(int64_t bits);

  int64_t radix() const { return radix_; }
  int64_t group_size() const { return std::ssize(radix_powers_); }
  int64_t bit_width() const { return bit_width_; }
  const std::vector<int64_t>& radix_powers() const { return radix_powers_; }
  SymInt get_word_count(const SymInt& count, DType word_dtype) const;

 private:
  int64_t radix_;
  int64_t bit_width_ = 0;
  std::vector<int64_t> radix_powers_;
};

// Packs uint8 values into uint8 or uint32 words, and unpacks `count` values.
Value pack_bits(Value values, const BitPackingFormat& format, DType word_dtype);
Value unpack_bits(Value words, const BitPackingFormat& format, const SymInt& count);

}  // namespace tensmith::ops
