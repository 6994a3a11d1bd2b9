// Registers all tensor converters, and adds promotion of low-precision floats to float32.
#include "frontends/onnx/converter.h"

namespace tensmith::onnx {
namespace {

// The arithmetic converters that accept every dtype without promotion.
constexpr std::string_view kTypePreservingOps[] = {
    "Compress", "OneHot", "ReverseSequence", "TensorScatter", "Where",
};

// The type-aware converters that nevertheless require promotion.
constexpr std::string_view kDataMovementOpsWithArithmetic[] = {"Dropout", "Range", "Scatter",
                                                               "ScatterElements", "ScatterND"};

// For operators whose float outputs do not all have the dtype of the first float input: the index
// of the input that determines each output's dtype. Input 0 replaces an omitted input.
constexpr int kKeepFloat32 = -1;
const std::map<std::string_view, std::vector<int>> kOutputTypeSources = {
    {"Attention", {0, 1, 2, 0}},
    {"BatchNormalization", {0, 3, 3}},
    {"LayerNormalization", {0, kKeepFloat32, kKeepFloat32}},
    {"LinearAttention", {0, 3, 3}},
    {"RMSNormalization", {1}},
    {"SimplifiedLayerNormalization", {1, kKeepFloat32}},
    {"com.microsoft.SkipLayerNormalization", {0, kKeepFloat32, kKeepFloat32, 0}},
    {"com.microsoft.SkipSimplifiedLayerNormalization", {0, kKeepFloat32, kKeepFloat32, 0}},
};

Results convert_in_float32(const std::string& name, const Converter& convert,
                           const NodeContext& node) {
  const Values inputs =
      map(iota_vector(0, node.input_count()), [&](int i) { return node.get_optional_input(i); });
  if (std::ranges::none_of(inputs, [](Value x) { return x && x.dtype().is_storage_only(); })) {
    return convert(node);
  }
  auto compute_outputs = [&](const Values& promoted_inputs) {
    return convert(node.replace_inputs(promoted_inputs)).values;
  };
  const auto sources = kOutputTypeSources.find(name);
  if (sources == kOutputTypeSources.end()) return ops::compute_in_float32(inputs, compute_outputs);
  Values results = compute_outputs(map(inputs, ops::promote_operand));
  for (size_t i = 0; i < std::min(results.size(), sources->second.size()); ++i) {
    const int source = sources->second[i];
    if (results[i] && source != kKeepFloat32) {
      results[i] = ops::round_result(
          results[i], node.get_input(node.get_optional_input(source) ? source : 0).dtype());
    }
  }
  return results;
}

// Converters whose low-precision float inputs are promoted to float32.
ConverterTable create_arithmetic_converters() {
  ConverterTable table;
  add_elementwise_converters(table);
  add_recurrent_converters(table);
  add_reduction_converters(table);
  add_nn_converters(table);
  add_attention_converters(table);
  add_indexing_converters(table);
  add_loss_converters(table);
  add_sequence_model_converters(table);
  add_microsoft_attention_converters(table);
  add_microsoft_fused_converters(table);
  add_image_converters(table);
  add_experimental_converters(table);
  return table;
}

// Converters that only move data, or that handle low-precision dtypes themselves.
ConverterTable create_type_aware_converters() {
  ConverterTable table;
  add_cast_converters(table);
  add_quantization_converters(table);
  add_microsoft_quantization_converters(table);
  add_microsoft_block_quantization_converters(table);
  add_shape_converters(table);
  add_constant_converters(table);
  add_signal_converters(table);
  add_random_converters(table);
  return table;
}

}  // namespace

const ConverterTable& get_converters() {
  static const ConverterTable table = [] {
    const ConverterTable arithmetic = create_arithmetic_converters();
    ConverterTable merged = create_type_aware_converters();
    merged.insert(arithmetic.begin(), arithmetic.end());
    for (auto& [name, convert] : merged) {
      if (arithmetic.contains(name) ? contains(kTypePreservingOps, name)
                                    : !contains(kDataMovementOpsWithArithmetic, name))
        continue;
      convert = std::bind_front(convert_in_float32, name, convert);
    }
    return merged;
  }();
  return table;
}

}  // namespace tensmith::onnx
