// The quantized operators of the default domain and of com.microsoft.
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/indexing.h"
#include "ops/linalg/matmul.h"
#include "ops/quantization/bit_packing.h"
#include "ops/quantization/gguf_blocks.h"
#include "ops/quantization/quantization.h"

namespace tensmith::onnx {
namespace {

DType get_nonzero_dtype_attribute(Context node, std::string_view name, DType default_dtype) {
  const int64_t element_type = node.get_int(name, 0);
  return element_type == 0 ? default_dtype : to_dtype(element_type);
}

Value get_quantization_parameter(Context node, size_t input_index) {
  return broadcast_parameter(node.get_optional_input(input_index), node.get_input(0),
                             node.get_int("axis", 1), node.get_int("block_size", 0));
}

Value get_scale(Context node) {
  node.get_input(1);
  return get_quantization_parameter(node, 1);
}

Value convert_quantize_linear(Context node) {
  const Value scale = get_scale(node);
  const Value zero_point = get_quantization_parameter(node, 2);
  const DType dtype = get_nonzero_dtype_attribute(node, "output_dtype",
                                                  zero_point ? zero_point.dtype() : ir::kUInt8);
  if (zero_point && zero_point.dtype() != dtype) {
    throw_invalid_input("output_dtype is {}, but the zero point is {}", to_string(dtype),
                        to_string(zero_point.dtype()));
  }
  const DType default_precision = scale.dtype() == ir::kFloat8E8M0 ? ir::kFloat32 : scale.dtype();
  DType precision = get_nonzero_dtype_attribute(node, "precision", default_precision);
  if (!precision.is_float()) precision = ir::kFloat64;
  const Value quotient = promote_to_compute_type(cast(node.get_input(0), precision)) /
                         promote_to_compute_type(cast(scale, precision));
  return quantize(promote_to_compute_type(cast(quotient, precision)), zero_point, dtype,
                  node.get_bool("saturate", true));
}

Value convert_dequantize_linear(Context node) {
  const Value scale = get_scale(node);
  const Value x = subtract_zero_point(node.get_input(0), get_quantization_parameter(node, 2));
  return cast(cast(x, ir::kFloat32) * cast(scale, ir::kFloat32),
              get_nonzero_dtype_attribute(node, "output_dtype", scale.dtype()));
}

Results convert_dynamic_quantize_linear(Context node) {
  const auto [values, scale, zero_point] = quantize_dynamically(node.get_input(0));
  return Values{values, scale, zero_point};
}

Value emit_integer_convolution(Context node, Value x, Value x_zero_point, Value weights,
                               Value weight_zero_points, Value bias) {
  const Values operands = {
      subtract_zero_point(x, broadcast_parameter(x_zero_point, x, 1)),
      subtract_zero_point(weights, broadcast_parameter(weight_zero_points, weights, 0)), bias};
  return convert_conv(node.replace_inputs(operands));
}

Value convert_qlinear_matmul(Context node) {
  const Value accumulators =
      integer_matmul(node.get_input(0), node.get_input(2), node.get_input(3), node.get_input(5));
  Value lhs_scale = reshape_matrix_parameter(node.get_input(1), -2);
  // With a rank-1 rhs, the result has no column axis.
  if (node.get_input(3).rank() == 1 && lhs_scale.rank() > 1)
    lhs_scale = squeeze(lhs_scale, {lhs_scale.rank() - 1});
  return requantize(accumulators, lhs_scale, reshape_matrix_parameter(node.get_input(4), -1),
                    node.get_input(6), node.get_input(7));
}

// The weights [N, K] of MatMulNBits, in float32.
Value dequantize_n_bit_weights(Context node, int64_t column_count, int64_t reduction_extent) {
  const int64_t block_size = node.get_attribute<int64_t>("block_size");
  if (block_size < 1) throw_invalid_input("block_size must be positive, got {}", block_size);
  const BitPackingFormat packing = BitPackingFormat::from_bit_width(node.get_int("bits", 4));
  const SymInt block_count = ceil_div(SymInt(reduction_extent), block_size);
  auto unpack_values = [&](Value packed, const SymInt& count) {
    const Value bytes = unpack_bits(
        reshape(packed, {column_count, packing.get_word_count(count, ir::kUInt8)}), packing, count);
    // Later passes derive the storage bit width from this dtype.
    return cast(bytes, packing.bit_width() <= 2   ? ir::kUInt2
                       : packing.bit_width() <= 4 ? ir::kUInt4
                                                  : ir::kUInt8);
  };
  const Value quantized_values = cast(
      narrow(unpack_values(node.get_input(1), block_count * block_size), 1, 0, reduction_extent),
      ir::kFloat32);
  auto broadcast_block_parameter = [&](Value per_block) {
    const Value matrix = cast(reshape(per_block, {column_count, block_count}), ir::kFloat32);
    const Value group_indices = node.get_optional_input(4);
    return group_indices ? take(matrix, slice(group_indices, 0, 0, reduction_extent, 1), 1)
                         : broadcast_parameter(matrix, quantized_values, 1, block_size);
  };
  const Value zero_point_input = node.get_optional_input(3);
  const Value zero_points =
      !zero_point_input
          ? create_scalar_like(quantized_values, static_cast<double>(packing.radix()) / 2)
          : broadcast_block_parameter(zero_point_input.dtype().is_float()
                                          ? zero_point_input
                                          : unpack_values(zero_point_input, block_count));
  return (quantized_values - zero_points) * broadcast_block_parameter(node.get_input(2));
}

Value convert_matmul_n_bits(Context node) {
  if (node.get_bool("weight_prepacked", false))
    throw_unsupported("weights prepacked for a GPU are not supported");
  const int64_t column_count = node.get_attribute<int64_t>("N");
  const int64_t reduction_extent = node.get_attribute<int64_t>("K");
  if (column_count < 1 || reduction_extent < 1)
    throw_invalid_input("N and K must be positive, but are {} and {}", column_count,
                        reduction_extent);
  const Value x = promote_to_compute_type(node.get_input(0));
  require_rank_at_least(x, 1, "the input");
  // Empty weights represent an omitted projection.
  Value y =
      get_element_count(node.get_input(1).shape()) == 0
          ? broadcast_to(create_scalar_like(x, 0),
                         concatenate(subrange(x.shape(), 0, x.rank() - 1), Shape{column_count}))
          : matmul(x, transpose(dequantize_n_bit_weights(node, column_count, reduction_extent),
                                {1, 0}));
  if (const Value bias = node.get_optional_input(5))
    y = y + broadcast_to(promote_to_compute_type(bias), y.shape());
  return cast(y, node.get_input(0).dtype());
}

// Runs `action` with the node's axis moved to the end.
Value apply_along_packed_axis(Context node,
                              const std::function<Value(Value, const BitPackingFormat&)>& action) {
  if (node.has_attribute("bits") ==
      (node.has_attribute("radix") || node.has_attribute("group_size"))) {
    throw_invalid_input("exactly one of bits and (radix, group_size) must be specified");
  }
  const BitPackingFormat packing =
      node.has_attribute("bits") ? BitPackingFormat::from_bit_width(node.get_int("bits", 0))
                                 : BitPackingFormat(node.get_attribute<int64_t>("radix"),
                                                    node.get_attribute<int64_t>("group_size"));
  const int axis = node.get_axis(-1);
  const int last = node.get_input(0).rank() - 1;
  return move_axis(action(move_axis(node.get_input(0), axis, last), packing), last, axis);
}

Value convert_pack(Context node) {
  return apply_along_packed_axis(
      node, [&](Value quantized_values, const BitPackingFormat& packing) {
        return pack_bits(quantized_values, packing,
                         get_nonzero_dtype_attribute(node, "output_type", ir::kUInt8));
      });
}

Value convert_unpack(Context node) {
  const Shape count = node.get_sizes(1);
  if (count.size() != 1)
    throw_invalid_input("count must have one element, got {}", to_string(node.get_input(1).type()));
  return apply_along_packed_axis(node, [&](Value packed_values, const BitPackingFormat& packing) {
    return unpack_bits(packed_values, packing,
                       require_size(node.graph(), count[0], "count must be non-negative"));
  });
}

Value convert_dequantize_packed(Context node) {
  constexpr std::string_view kGgufPrefix = "gguf:";
  const std::string_view format = node.get_attribute<std::string>("format");
  if (!format.starts_with(kGgufPrefix))
    throw_invalid_input("format must start with {:?}, got {:?}", kGgufPrefix, format);
  const auto& shape = node.get_attribute<Integers>("shape");
  return cast(decode_gguf_blocks(node.get_input(0), format.substr(kGgufPrefix.size()),
                                 Shape(shape.begin(), shape.end())),
              get_nonzero_dtype_attribute(node, "output_dtype", ir::kFloat32));
}

}  // namespace

Value convert_qlinear_conv(Context node) {
  const Value accumulators =
      emit_integer_convolution(node, node.get_input(0), node.get_input(2), node.get_input(3),
                               node.get_input(5), node.get_optional_input(8));
  return requantize(accumulators, reshape(node.get_input(1), {}),
                    broadcast_parameter(node.get_input(4), accumulators, 1), node.get_input(6),
                    node.get_input(7));
}

void add_quantization_converters(ConverterTable& table) {
  table["ConvInteger"] = [](Context n) {
    return emit_integer_convolution(n, n.get_input(0), n.get_optional_input(2), n.get_input(1),
                                    n.get_optional_input(3), {});
  };
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = convert_dequantize_linear;
  table["DequantizePacked"] = convert_dequantize_packed;
  table["DynamicQuantizeLinear"] = convert_dynamic_quantize_linear;
  table["MatMulInteger"] = [](Context n) {
    return integer_matmul(n.get_input(0), n.get_optional_input(2), n.get_input(1),
                          n.get_optional_input(3));
  };
  table["com.microsoft.MatMulNBits"] = convert_matmul_n_bits;
  table["Pack"] = convert_pack;
  table["QLinearConv"] = convert_qlinear_conv;
  table["QLinearMatMul"] = convert_qlinear_matmul;
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = convert_quantize_linear;
  table["Unpack"] = convert_unpack;
}

}  // namespace tensmith::onnx
