#include "ops/quantization/bit_packing.h"

#include <bit>

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

using enum ScalarOp;

constexpr int64_t kMaxValueBits = 8;

DType get_compute_dtype(const BitPackingFormat& format, DType word_dtype) {
  if (word_dtype != ir::kUInt8 && word_dtype != ir::kUInt32) {
    throw_invalid_input("packed words must be uint8 or uint32, got {}", to_string(word_dtype));
  }
  return format.bit_width() > 32 ? ir::kUInt64 : ir::kUInt32;
}

Value create_radix_powers(Graph& graph, const BitPackingFormat& format, DType dtype) {
  return graph.add_constant(dtype, {format.group_size()},
                            map(format.radix_powers(),
                                [&](int64_t value) { return Scalar::from_integer(dtype, value); }));
}

// The maximum number of `chunk`-bit chunks that overlap a `field`-bit field, when both are
// contiguous from bit 0.
int64_t count_max_overlaps(int64_t field, int64_t chunk) {
  return (field + chunk - std::gcd(field, chunk) - 1) / chunk + 1;
}

Shape get_leading_shape(Value x) { return subrange(x.shape(), 0, x.rank() - 1); }

// Replaces the last axis by `extents`, whose indices `source` maps onto it after zero padding.
Value remap_last_axis(Value x, const Shape& extents, const SymInt& padding,
                      const std::function<SymInt(const Index&)>& source) {
  const size_t leading_rank = x.rank() - 1;
  const Value padded =
      padding == 0 ? x
                   : pad(x, Shape(x.rank()), concatenate(Shape(leading_rank), Shape{padding}),
                         create_scalar_like(x, 0));
  return view(padded, concatenate(get_leading_shape(x), extents), [&](const Index& i) {
    return concatenate(subrange(i, 0, leading_rank), Index{source(subrange(i, leading_rank))});
  });
}

Value sum_last_axis(Value x) { return squeeze(sum(x, {x.rank() - 1}), {x.rank() - 1}); }

}  // namespace

BitPackingFormat::BitPackingFormat(int64_t radix, int64_t group_size) : radix_(radix) {
  if (radix < 2 || radix > (1 << kMaxValueBits) || group_size < 1) {
    throw_invalid_input("the group size must be positive and the radix in [2, 256], got {} and {}",
                        group_size, radix);
  }
  int64_t value = 1;
  for (int64_t digit = 0; digit < group_size; ++digit) {
    radix_powers_.push_back(value);
    if (__builtin_mul_overflow(value, radix, &value)) {
      throw_invalid_input("a group of {} digits in base {} overflows int64", group_size, radix);
    }
  }
  bit_width_ = std::bit_width(static_cast<uint64_t>(value - 1));
}

BitPackingFormat BitPackingFormat::from_bit_width(int64_t bits) {
  if (bits < 1 || bits > kMaxValueBits) throw_invalid_input("bits must be in [1, 8], got {}", bits);
  return {int64_t{1} << bits, 1};
}

SymInt BitPackingFormat::get_word_count(const SymInt& count, DType word_dtype) const {
  return ceil_div(ceil_div(count, group_size()) * bit_width_, word_dtype.bits);
}

Value pack_bits(Value values, const BitPackingFormat& format, DType word_dtype) {
  if (values.dtype() != ir::kUInt8)
    throw_invalid_input("the values to pack must be uint8, got {}", to_string(values.dtype()));
  Graph& graph = values.graph();
  const DType dtype = get_compute_dtype(format, word_dtype);
  const int64_t group_size = format.group_size();
  const int64_t bit_width = format.bit_width();
  const Value digits =
      remap_last_axis(cast(values, dtype), {ceil_div(values.extent(-1), group_size), group_size},
                      group_size - 1, [&](const Index& i) { return i[0] * group_size + i[1]; });
  const Value group_values = sum_last_axis(digits * create_radix_powers(graph, format, dtype));

  // Each word is the sum of the bits of the groups that overlap it.
  const Shape overlaps = {format.get_word_count(values.extent(-1), word_dtype),
                          count_max_overlaps(word_dtype.bits, bit_width)};
  auto get_group_index = [&](const Index& i) {
    return floor_div(i[0] * word_dtype.bits, bit_width) + i[1];
  };
  const Value parts = remap_last_axis(group_values, overlaps, overlaps[1], get_group_index);
  const Value start = iota(graph, overlaps, [&](const Index& i) {
    return get_group_index(i) * bit_width - i[0] * word_dtype.bits;
  });
  const Value retained = apply_binary(kShiftRight, parts, cast(maximum(-start, 0), dtype));
  return cast(sum_last_axis(apply_binary(kShiftLeft, retained, cast(maximum(start, 0), dtype))),
              word_dtype);
}

Value unpack_bits(Value words, const BitPackingFormat& format, const SymInt& count) {
  Graph& graph = words.graph();
  const DType word_dtype = words.dtype();
  const DType dtype = get_compute_dtype(format, word_dtype);
  require_equal(
      graph, words.extent(-1), format.get_word_count(count, word_dtype),
      fmt::format("{} packed values require a last dimension of {}, got {}", to_string(count),
                  to_string(format.get_word_count(count, word_dtype)), to_string(words.type())));
  auto get_start_bit = [&](const Index& i) {
    return floor_div(i[0], format.group_size()) * format.bit_width();
  };
  const Value shift =
      cast(iota(graph, {count},
                [&](const Index& i) { return floor_mod(get_start_bit(i), word_dtype.bits); }),
           dtype);
  auto read_word = [&](int64_t offset) {
    return remap_last_axis(cast(words, dtype), {count}, offset, [&](const Index& i) {
      return floor_div(get_start_bit(i), word_dtype.bits) + offset;
    });
  };
  Value group_value = apply_binary(kShiftRight, read_word(0), shift);
  for (int64_t offset = 1; offset < count_max_overlaps(format.bit_width(), word_dtype.bits);
       ++offset) {
    group_value = group_value | apply_binary(kShiftLeft, read_word(offset),
                                             static_cast<double>(offset * word_dtype.bits) - shift);
  }
  group_value =
      group_value &
      create_scalar(graph, Scalar::from_integer(dtype, INT64_MAX >> (63 - format.bit_width())));
  if (format.group_size() == 1) return cast(group_value, ir::kUInt8);
  const Value radix_power =
      view(create_radix_powers(graph, format, dtype), {count},
           [&](const Index& i) { return Index{floor_mod(i[0], format.group_size())}; });
  return cast(apply_binary(kRem, group_value / radix_power, static_cast<double>(format.radix())),
              ir::kUInt8);
}

}  // namespace tensmith::ops
