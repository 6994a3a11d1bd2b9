// The quantized operators that ONNX Runtime's quantizer and optimizer emit in com.microsoft.
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/reductions.h"
#include "ops/linalg/matmul.h"
#include "ops/quantization/quantization.h"

namespace tensmith::onnx {
namespace {

// The scale and the zero point are per-tensor or per-column.
Value dequantize_per_column(Value x, Value scale, Value zero_point) {
  return cast(subtract_zero_point(x, broadcast_parameter(zero_point, x, -1)), ir::kFloat32) *
         broadcast_parameter(promote_to_compute_type(scale), x, -1);
}

// The scale and the zero point are the two inputs after `input_index`.
Value dequantize_input(Context node, size_t input_index) {
  return dequantize_per_column(node.get_input(input_index), node.get_input(input_index + 1),
                               node.get_optional_input(input_index + 2));
}

// The scale is input `input_index`, and the zero point is the next input.
Value quantize_output(Context node, Value y, size_t input_index, DType dtype) {
  const Value zero_point = broadcast_parameter(node.get_optional_input(input_index + 1), y, -1);
  return quantize(y / reshape(promote_to_compute_type(node.get_input(input_index)), {}), zero_point,
                  zero_point ? zero_point.dtype() : dtype);
}

// Dequantizes `input_count` inputs, applies the standard operator `name` and quantizes the result.
Converter create_qlinear_converter(const char* name, int input_count) {
  return [=](Context node) {
    const bool is_channels_last = node.get_bool("channels_last", false);
    Values inputs =
        map(iota_vector(0, input_count), [&](int i) { return dequantize_input(node, 3 * i); });
    if (is_channels_last) inputs[0] = to_channels_first(inputs[0]);
    const Value y = convert_as(name, node, inputs)[0];
    return quantize_output(node, is_channels_last ? to_channels_last(y) : y, 3 * input_count,
                           node.get_input(0).dtype());
  };
}

Value convert_qlinear_softmax(Context node) {
  constexpr int64_t kSingleAxisOpset = 13;
  const int axis = node.get_axis(-1);
  const bool has_one_axis = node.get_attribute<int64_t>("opset") >= kSingleAxisOpset;
  const Value y = softmax(dequantize_input(node, 0),
                          iota_vector(axis, has_one_axis ? axis + 1 : node.get_input(0).rank()));
  return quantize_output(node, y, 3, node.get_input(0).dtype());
}

Value convert_qlinear_concat(Context node) {
  Values inputs;
  for (size_t i = 2; i < node.input_count() || inputs.empty(); i += 3)
    inputs.push_back(dequantize_input(node, i));
  return quantize_output(node, convert_as("Concat", node, inputs)[0], 0, node.get_input(2).dtype());
}

Value convert_qlinear_where(Context node) {
  const Value y = convert_as(
      "Where", node, {node.get_input(0), dequantize_input(node, 1), dequantize_input(node, 4)})[0];
  return quantize_output(node, y, 7, node.get_input(1).dtype());
}

Value convert_qgemm(Context node) {
  auto dequantize_operand = [&](size_t input_index, const char* transpose_attribute) {
    const Value x = node.get_input(input_index);
    require_rank(x, 2, input_index == 0 ? "A" : "B");
    return dequantize_per_column(
        node.get_bool(transpose_attribute, false) ? transpose(x, {1, 0}) : x,
        node.get_input(input_index + 1), node.get_optional_input(input_index + 2));
  };
  Value y = matmul(dequantize_operand(0, "transA"), dequantize_operand(3, "transB"));
  if (const Value bias = node.get_optional_input(6)) {
    const Value scale =
        reshape(node.get_input(1), {}) * broadcast_parameter(node.get_input(4), y, -1);
    y = y + cast(bias, ir::kFloat32) * scale;
  }
  y = y * node.get_float("alpha", 1);
  return node.get_optional_input(7) ? quantize_output(node, y, 7, node.get_input(0).dtype()) : y;
}

Value add_bias(Value y, Value bias) { return bias ? y + promote_to_compute_type(bias) : y; }

Value convert_matmul_integer_to_float(Context node) {
  const Value y = matmul(
      dequantize_per_column(node.get_input(0), node.get_input(2), node.get_optional_input(4)),
      dequantize_per_column(node.get_input(1), node.get_input(3), node.get_optional_input(5)));
  return cast(add_bias(y, node.get_optional_input(6)), node.get_input(2).dtype());
}

Value convert_dynamic_quantize_matmul(Context node) {
  const auto [values, scale, zero_point] = quantize_dynamically(node.get_input(0));
  return add_bias(matmul(dequantize_per_column(values, scale, zero_point),
                         dequantize_per_column(node.get_input(1), node.get_input(2),
                                               node.get_optional_input(3))),
                  node.get_optional_input(4));
}

Value convert_microsoft_qlinear_conv(Context node) {
  const bool is_channels_last = node.get_bool("channels_last", false);
  Values inputs = get_optional_inputs(node, 9);
  if (is_channels_last) inputs[0] = to_channels_first(inputs[0]);
  const Value y = convert_qlinear_conv(node.replace_inputs(inputs));
  return is_channels_last ? to_channels_last(y) : y;
}

Values convert_qattention(Context node) {
  const Values results = convert_as(
      "com.microsoft.Attention", node,
      {dequantize_per_column(node.get_input(0), node.get_input(3), node.get_optional_input(6)),
       dequantize_per_column(node.get_input(1), node.get_input(4), node.get_optional_input(7)),
       promote_to_compute_type(node.get_input(2)), node.get_optional_input(5),
       promote_to_compute_type(node.get_optional_input(8))});
  return map(results, [&](Value y) { return cast(y, node.get_input(2).dtype()); });
}

// Inputs 2 to 6 are quantized, with their scales from input 8 on and zero points from 13 on.
Values convert_qembed_layer_normalization(Context node) {
  Values inputs = get_optional_inputs(node, 8);
  for (size_t index = 2; index <= 6; ++index) {
    if (!inputs[index]) continue;
    inputs[index] =
        dequantize_per_column(inputs[index], node.get_input(index + 6), node.get_input(index + 11));
  }
  return convert_as("com.microsoft.EmbedLayerNormalization", node, inputs);
}

}  // namespace

void add_microsoft_quantization_converters(ConverterTable& table) {
  const std::string domain = "com.microsoft.";
  for (const char* name : {"Add", "Mul"})
    table[domain + "QLinear" + name] = create_qlinear_converter(name, 2);
  for (const char* name : {"AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"})
    table[domain + "QLinear" + name] = create_qlinear_converter(name, 1);
  table[domain + "QLinearConcat"] = convert_qlinear_concat;
  table[domain + "QLinearSoftmax"] = convert_qlinear_softmax;
  table[domain + "QLinearWhere"] = convert_qlinear_where;
  table[domain + "QLinearConv"] = convert_microsoft_qlinear_conv;
  table[domain + "QAttention"] = convert_qattention;
  table[domain + "QEmbedLayerNormalization"] = convert_qembed_layer_normalization;
  table[domain + "MatMulInteger16"] = [](Context n) {
    const bool is_unsigned =
        n.get_input(0).dtype() == ir::kUInt16 && n.get_input(1).dtype() == ir::kUInt16;
    return cast(integer_matmul(n.get_input(0), {}, n.get_input(1), {}),
                is_unsigned ? ir::kUInt32 : ir::kInt32);
  };
  table[domain + "QGemm"] = convert_qgemm;
  table[domain + "MatMulIntegerToFloat"] = convert_matmul_integer_to_float;
  table[domain + "DynamicQuantizeMatMul"] = convert_dynamic_quantize_matmul;
}

}  // namespace tensmith::onnx
