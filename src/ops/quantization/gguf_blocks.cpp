#include "ops/quantization/gguf_blocks.h"

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

using enum ScalarOp;

Value to_float32(Value x) { return cast(x, ir::kFloat32); }
Value extract_low_bits(Value x, int bits) { return apply_binary(kAnd, x, (1 << bits) - 1); }

// Reads the fields of every block at once. Each is a matrix with a row for each block.
class BlockReader {
 public:
  explicit BlockReader(Value bytes) : bytes_(bytes) {}

  Value read_bytes(int offset, int count) const {
    return cast(narrow(bytes_, 1, offset, count), ir::kInt32);
  }
  Value read_signed_bytes(int offset, int count) const {
    return to_float32(cast(narrow(bytes_, 1, offset, count), ir::kInt8));
  }
  Value read_float16(int offset) const {
    return to_float32(bit_cast(cast(read_little_endian(offset, 2), ir::kUInt16), ir::kFloat16));
  }
  Value read_float32(int offset) const {
    return bit_cast(read_little_endian(offset, 4), ir::kFloat32);
  }

  // `count` fields of `bits` bits. Each group of `group_bytes` bytes stores the lowest field of all
  // its bytes first, then the next field.
  Value read_bit_fields(int offset, int count, int bits, int group_bytes) const {
    const int planes = 8 / bits;
    const Value source = view(bytes_, {bytes_.extent(0), count}, [&](const Index& i) {
      return Index{i[0], floor_div(i[1], group_bytes * planes) * group_bytes +
                             floor_mod(i[1], group_bytes) + offset};
    });
    const Value shift = iota(bytes_.graph(), {count}, [&](const Index& i) {
      return floor_mod(floor_div(i[0], group_bytes), planes) * bits;
    });
    return extract_low_bits(
        apply_binary(kShiftRight, cast(source, ir::kInt32), cast(shift, ir::kInt32)), bits);
  }

 private:
  Value read_little_endian(int offset, int count) const {
    return count == 1 ? read_bytes(offset, 1)
                      : read_bytes(offset, 1) + read_little_endian(offset + 1, count - 1) * 256;
  }

  Value bytes_;
};

// Repeats each scale for the `elements` elements of its sub-block.
Value repeat_scales(Value scales, int elements) {
  return view(scales, {scales.extent(0), scales.extent(1) * elements},
              [&](const Index& i) { return Index{i[0], floor_div(i[1], elements)}; });
}

Value gather_from_table(const std::vector<double>& table, Value quantized) {
  const auto entries =
      map(table, [](double entry) { return Scalar::from_double(ir::kFloat32, entry); });
  return take(quantized.graph().add_constant(ir::kFloat32, {std::ssize(table)}, entries), quantized,
              0);
}

Value decode_nonlinear(Value quantized) {
  return gather_from_table(
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, quantized);
}

Value read_5_bit_values(const BlockReader& b, int offset) {
  return b.read_bit_fields(offset + 4, 32, 4, 16) + b.read_bit_fields(offset, 32, 1, 1) * 16;
}

// Eight scales and eight minimums of six bits each share twelve bytes.
Value apply_scales_and_minimums(const BlockReader& b, Value quantized) {
  auto read_field = [&](int index) {
    const Value low_bytes = b.read_bytes(4 + 4 * index, 4);
    const Value nibbles = narrow(b.read_bit_fields(12, 8, 4, 4), 1, 4 * index, 4);
    const Value values = concat(
        {extract_low_bits(low_bytes, 6), nibbles + apply_binary(kShiftRight, low_bytes, 6) * 16},
        1);
    return repeat_scales(b.read_float16(2 * index) * to_float32(values), 32);
  };
  return read_field(0) * to_float32(quantized) - read_field(1);
}

Value decode_q2_k(const BlockReader& b) {
  auto read_field = [&](int index) {
    return repeat_scales(b.read_float16(80 + 2 * index) *
                             to_float32(narrow(b.read_bit_fields(0, 32, 4, 16), 1, 16 * index, 16)),
                         16);
  };
  return read_field(0) * to_float32(b.read_bit_fields(16, 256, 2, 32)) - read_field(1);
}

Value decode_q3_k(const BlockReader& b) {
  const Value scales = b.read_bit_fields(96, 16, 4, 8) + b.read_bit_fields(104, 16, 2, 4) * 16 - 32;
  return repeat_scales(b.read_float16(108) * to_float32(scales), 16) *
         to_float32(b.read_bit_fields(32, 256, 2, 32) + b.read_bit_fields(0, 256, 1, 32) * 4 - 4);
}

Value decode_q6_k(const BlockReader& b) {
  return repeat_scales(b.read_float16(208) * b.read_signed_bytes(192, 16), 16) *
         to_float32(b.read_bit_fields(0, 256, 4, 64) + b.read_bit_fields(128, 256, 2, 32) * 16 -
                    32);
}

Value decode_iq4_xs(const BlockReader& b) {
  const Value scales = b.read_bit_fields(4, 8, 4, 1) + b.read_bit_fields(2, 8, 2, 1) * 16 - 32;
  return repeat_scales(b.read_float16(0) * to_float32(scales), 32) *
         decode_nonlinear(b.read_bit_fields(8, 256, 4, 16));
}

// Its scale is a power of two with no NaN, so half of it is applied to doubled levels.
Value decode_mxfp4(const BlockReader& b) {
  const Value levels = gather_from_table({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                                         b.read_bit_fields(1, 32, 4, 16));
  return apply_op(kScaleByPowerOfTwo, {levels, to_float32(b.read_bytes(0, 1) - 128)});
}

struct Format {
  std::string_view name;
  int element_count;
  int byte_count;
  Value (*decode)(const BlockReader&);
};

using B = const BlockReader&;
constexpr Format kFormats[] = {
    {"q1_0", 128, 18,
     [](B b) { return b.read_float16(0) * to_float32(b.read_bit_fields(2, 128, 1, 1) * 2 - 1); }},
    {"q2_0", 64, 18,
     [](B b) { return b.read_float16(0) * to_float32(b.read_bit_fields(2, 64, 2, 1) - 1); }},
    {"q4_0", 32, 18,
     [](B b) { return b.read_float16(0) * to_float32(b.read_bit_fields(2, 32, 4, 16) - 8); }},
    {"q4_1", 32, 20,
     [](B b) {
       return b.read_float16(0) * to_float32(b.read_bit_fields(4, 32, 4, 16)) + b.read_float16(2);
     }},
    {"q5_0", 32, 22,
     [](B b) { return b.read_float16(0) * to_float32(read_5_bit_values(b, 2) - 16); }},
    {"q5_1", 32, 24,
     [](B b) {
       return b.read_float16(0) * to_float32(read_5_bit_values(b, 4)) + b.read_float16(2);
     }},
    {"q8_0", 32, 34, [](B b) { return b.read_float16(0) * b.read_signed_bytes(2, 32); }},
    {"q8_1", 32, 36, [](B b) { return b.read_float16(0) * b.read_signed_bytes(4, 32); }},
    {"q2_k", 256, 84, decode_q2_k},
    {"q3_k", 256, 110, decode_q3_k},
    {"q4_k", 256, 144,
     [](B b) { return apply_scales_and_minimums(b, b.read_bit_fields(16, 256, 4, 32)); }},
    {"q5_k", 256, 176,
     [](B b) {
       return apply_scales_and_minimums(
           b, b.read_bit_fields(48, 256, 4, 32) + b.read_bit_fields(16, 256, 1, 32) * 16);
     }},
    {"q6_k", 256, 210, decode_q6_k},
    {"q8_k", 256, 292, [](B b) { return b.read_float32(0) * b.read_signed_bytes(4, 256); }},
    {"iq4_nl", 32, 18,
     [](B b) { return b.read_float16(0) * decode_nonlinear(b.read_bit_fields(2, 32, 4, 16)); }},
    {"iq4_xs", 256, 136, decode_iq4_xs},
    {"tq2_0", 256, 66,
     [](B b) { return b.read_float16(64) * to_float32(b.read_bit_fields(0, 256, 2, 32) - 1); }},
    {"mxfp4", 32, 17, decode_mxfp4},
};

}  // namespace

Value decode_gguf_blocks(Value bytes, std::string_view format, const Shape& shape) {
  const auto* layout = std::ranges::find(kFormats, format, &Format::name);
  if (layout == std::end(kFormats)) {
    throw_unsupported("the GGUF format {:?} is not supported; the formats are {}", format,
                      join(kFormats, ", ", [](const Format& entry) { return entry.name; }));
  }
  const std::string message = fmt::format(
      "the data {} must be a uint8 vector that encodes the shape {} in complete {} blocks",
      to_string(bytes.type()), to_string(shape), format);
  if (bytes.dtype() != ir::kUInt8 || bytes.rank() != 1 || shape.empty())
    throw InvalidInput(message);
  Graph& graph = bytes.graph();
  for (const SymInt& extent : shape) require_nonnegative(graph, extent, message);
  graph.add_shape_assert(floor_mod(shape.back(), layout->element_count), message);
  const SymInt count = floor_div(get_element_count(shape), layout->element_count);
  require_equal(graph, bytes.extent(0), count * layout->byte_count, message);
  const BlockReader blocks(
      reshape(assume_shape(bytes, {count * layout->byte_count}), {count, layout->byte_count}));
  return reshape(layout->decode(blocks), shape);
}

}  // namespace tensmith::ops
