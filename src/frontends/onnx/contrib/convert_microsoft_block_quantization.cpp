// The com.microsoft operators whose weights are quantized in blocks, other than MatMulNBits.
#include <array>

#include "frontends/onnx/converter.h"
#include "ops/core/indexing.h"
#include "ops/linalg/matmul.h"
#include "ops/quantization/bit_packing.h"
#include "ops/quantization/quantization.h"

namespace tensmith::onnx {
namespace {

// Only uint8 tables hold several elements in a byte; the other types have their own width.
BitPackingFormat get_table_packing(Context node) {
  const int64_t bits = node.get_input(0).dtype() == ir::kUInt8 ? node.get_int("bits", 4) : 8;
  if (bits != 2 && bits != 4 && bits != 8)
    throw_invalid_input("bits must be 2, 4 or 8, got {}", bits);
  return BitPackingFormat::from_bit_width(bits);
}

// Gathers before it dequantizes, so that the table is stored quantized.
Value convert_gather_block_quantized(Context node) {
  Graph& graph = node.graph();
  const Value table = node.get_input(0);
  const int gather_axis = normalize_axis(node.get_int("gather_axis", 0), table.rank());
  const int block_axis = normalize_axis(node.get_int("quantize_axis", 1), table.rank());
  const BitPackingFormat packing = get_table_packing(node);
  const bool is_packed = packing.bit_width() < 8;
  if (is_packed && gather_axis == table.rank() - 1) {
    throw_invalid_input("gather_axis cannot be the last axis, along which the data is packed");
  }
  Shape shape = table.shape();
  shape.back() = shape.back() * (8 / packing.bit_width());
  const int64_t block_attribute = node.get_int("block_size", 128);
  if (block_attribute < 0)
    throw_invalid_input("block_size cannot be negative, got {}", block_attribute);
  const SymInt block_size = block_attribute == 0 ? max(shape[block_axis], 1) : block_attribute;
  Shape block_counts = shape;
  block_counts[block_axis] = ceil_div(shape[block_axis], block_size);

  const Value row_count = create_sizes(graph, {shape[gather_axis]}, {});
  const Value input_indices = cast_indices(node.get_input(1));
  const Value wrapped = where(input_indices < 0, input_indices + row_count, input_indices);
  const Value is_in_range = (wrapped >= 0) & (wrapped < row_count);
  const Value indices = where(is_in_range, wrapped, 0);
  auto gather_rows = [&](Value x, Value row_indices, const Shape& unpacked_shape) {
    const Value rows = take(x, row_indices, gather_axis);
    return is_packed && x.dtype() == ir::kUInt8 ? unpack_bits(rows, packing, unpacked_shape.back())
                                                : rows;
  };
  const Value values = gather_rows(table, indices, shape);
  auto gather_parameter = [&](Value parameter, const char* name) {
    require_rank(parameter, table.rank(), name);
    Shape stored_shape = block_counts;
    if (parameter.dtype() == ir::kUInt8) {
      stored_shape.back() = packing.get_word_count(block_counts.back(), ir::kUInt8);
    }
    require_equal(graph, parameter.extent(block_axis), stored_shape[block_axis],
                  fmt::format("{} must have the shape {}, got {}", name, to_string(stored_shape),
                              to_string(parameter.shape())));
    parameter = broadcast_to(parameter, stored_shape);
    if (block_axis == gather_axis) {
      return gather_rows(parameter, indices / create_sizes(graph, {block_size}, {}), block_counts);
    }
    const int axis = block_axis < gather_axis ? block_axis : block_axis + indices.rank() - 1;
    return view(gather_rows(parameter, indices, block_counts), values.shape(), [&](Index i) {
      i[axis] = floor_div(i[axis], block_size);
      return i;
    });
  };

  Value zero_points;
  if (node.get_optional_input(3)) {
    zero_points = gather_parameter(node.get_input(3), "zero_points");
  } else if (table.dtype() == ir::kUInt8) {
    zero_points = create_scalar(graph, Scalar::from_integer(ir::kUInt8, packing.radix() / 2));
  }
  const Value result = cast(subtract_zero_point(values, zero_points), ir::kFloat32) *
                       cast(gather_parameter(node.get_input(2), "scales"), ir::kFloat32);
  // Unlike in Gather, an index that is out of range selects zeros.
  const Axes trailing_axes = iota_vector(indices.rank(), values.rank() - gather_axis);
  return cast(where(unsqueeze(is_in_range, trailing_axes), result, 0), node.get_input(2).dtype());
}

// bitsandbytes' 4-bit codebooks, indexed by quant_type: FP4, then NF4.
constexpr std::array<std::array<double, 16>, 2> kBnbCodebooks = {{
    {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0, -1.0 / 192, -2.0 / 3, -1,
     -1.0 / 3, -0.5, -1.0 / 6, -0.25},
    {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
     -0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725,
     0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
     0.7229568362236023, 1},
}};

Value convert_matmul_bnb4(Context node) {
  const int64_t column_count = node.get_attribute<int64_t>("N");
  const int64_t reduction_extent = node.get_attribute<int64_t>("K");
  const int64_t block_size = node.get_attribute<int64_t>("block_size");
  const int64_t quant_type = node.get_attribute<int64_t>("quant_type");
  if (std::min({column_count, reduction_extent, block_size}) < 1) {
    throw_invalid_input("N, K and block_size must be positive, got {}, {} and {}", column_count,
                        reduction_extent, block_size);
  }
  if (quant_type != 0 && quant_type != 1)
    throw_invalid_input("quant_type must be 0 or 1, got {}", quant_type);
  const SymInt count = SymInt(column_count) * reduction_extent;
  // The high nibble comes first.
  const Value bytes = reshape(node.get_input(1), {ceil_div(count, 2), 1});
  const Value pairs = reverse(unpack_bits(bytes, BitPackingFormat::from_bit_width(4), 2), 1);
  const Value quantized_values = narrow(reshape(pairs, {-1}), 0, 0, count);
  const Value codebook =
      node.graph().add_constant(ir::kFloat32, {16}, map(kBnbCodebooks[quant_type], [](double x) {
                                  return Scalar::from_double(ir::kFloat32, x);
                                }));
  const Value scales = broadcast_parameter(
      promote_to_compute_type(reshape(node.get_input(2), {-1})), quantized_values, 0, block_size);
  Value weights =
      reshape(take(codebook, quantized_values, 0) * scales, {column_count, reduction_extent});
  if (node.get_bool("transB", true)) weights = transpose(weights, {1, 0});
  return cast(matmul(promote_to_compute_type(node.get_input(0)), weights),
              node.get_input(0).dtype());
}

}  // namespace

void add_microsoft_block_quantization_converters(ConverterTable& table) {
  table["com.microsoft.GatherBlockQuantized"] = convert_gather_block_quantized;
  table["com.microsoft.MatMulBnb4"] = convert_matmul_bnb4;
}

}  // namespace tensmith::onnx
