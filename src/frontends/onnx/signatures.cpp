#include "frontends/onnx/signatures.h"

#include <climits>

#include "frontends/onnx/unsupported_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

constexpr size_t kVariadic = INT_MAX;

struct Signature {
  std::string_view operator_name;
  int64_t since_opset;
  size_t max_input_count;
  size_t max_output_count;
  std::string_view attribute_names;  // Separated by spaces.
};

#include "frontends/onnx/standard_signatures.inc"

// ONNX Runtime extends its operators without versioning them, so these are not generated: they
// list what the converters handle, and a later addition is rejected.
constexpr int64_t kMicrosoftOpset = 1;
constexpr Signature kOnnxRuntimeSignatures[] = {
    {"Affine", 1, 1, 1, "alpha beta"},
    {"Crop", 1, 1, 1, "border scale"},
    {"DynamicSlice", 1, 4, 1, ""},
    {"ImageScaler", 1, 1, 1, "bias scale"},
    {"MeanVarianceNormalization", 1, 1, 1, "across_channels normalize_variance"},
    {"MemcpyFromHost", 1, 1, 1, ""},
    {"MemcpyToHost", 1, 1, 1, ""},
    {"ParametricSoftplus", 1, 1, 1, "alpha beta"},
    {"Scale", 1, 1, 1, "scale"},
    {"ScaledTanh", 1, 1, 1, "alpha beta"},
    {"SimplifiedLayerNormalization", 1, 2, 2, "axis epsilon stash_type"},
    {"com.microsoft.Attention", 1, 7, 2,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.BiasAdd", 1, 3, 1, ""},
    {"com.microsoft.BiasGelu", 1, 2, 1, ""},
    {"com.microsoft.BiasSplitGelu", 1, 2, 1, ""},
    {"com.microsoft.CausalConvWithState", 1, 4, 2, "activation dilation ndim"},
    {"com.microsoft.DequantizeLinear", 1, 3, 1, "axis block_size"},
    {"com.microsoft.DynamicQuantizeLSTM", 1, 12, 3,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft.DynamicQuantizeMatMul", 1, 5, 1, ""},
    {"com.microsoft.EmbedLayerNormalization", 1, 9, 3, "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", 1, 2, 1, ""},
    {"com.microsoft.FusedConv", 1, 4, 1,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", 1, 3, 1,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", 1, 2, 1, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.GatherBlockQuantized", 1, 4, 1, "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.GatherND", 1, 2, 1, ""},
    {"com.microsoft.Gelu", 1, 1, 1, ""},
    {"com.microsoft.GemmFastGelu", 1, 3, 1, ""},
    {"com.microsoft.GridSample", 1, 2, 1, "align_corners mode padding_mode"},
    {"com.microsoft.GroupNorm", 1, 3, 1, "activation channels_last epsilon groups"},
    {"com.microsoft.GroupQueryAttention", 1, 17, 4,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"com.microsoft.LinearAttention", 1, 6, 2,
     "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"com.microsoft.MatMulBnb4", 1, 3, 1, "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulInteger16", 1, 2, 1, ""},
    {"com.microsoft.MatMulIntegerToFloat", 1, 7, 1, ""},
    {"com.microsoft.MatMulNBits", 1, 6, 1, "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.MultiHeadAttention", 1, 10, 4,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.NhwcConv", 1, 3, 1, "auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.NhwcFusedConv", 1, 4, 1,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.NhwcMaxPool", 1, 1, 1,
     "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"com.microsoft.QAttention", 1, 9, 2,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft.QEmbedLayerNormalization", 1, 18, 2, "epsilon"},
    {"com.microsoft.QGemm", 1, 9, 1, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", 1, 8, 1, ""},
    {"com.microsoft.QLinearAveragePool", 1, 5, 1,
     "auto_pad ceil_mode channels_last count_include_pad dilations kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", 1, kVariadic, 1, "axis"},
    {"com.microsoft.QLinearConv", 1, 9, 1,
     "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft.QLinearGlobalAveragePool", 1, 5, 1, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", 1, 5, 1, "alpha"},
    {"com.microsoft.QLinearMul", 1, 8, 1, ""},
    {"com.microsoft.QLinearSigmoid", 1, 5, 1, ""},
    {"com.microsoft.QLinearSoftmax", 1, 5, 1, "axis opset"},
    {"com.microsoft.QLinearWhere", 1, 9, 1, ""},
    {"com.microsoft.QuantizeLinear", 1, 3, 1, "axis block_size"},
    {"com.microsoft.QuickGelu", 1, 1, 1, "alpha"},
    {"com.microsoft.RotaryEmbedding", 1, 4, 1,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"com.microsoft.SkipGroupNorm", 1, 5, 2, "activation channels_last epsilon groups"},
    {"com.microsoft.SkipLayerNormalization", 1, 5, 4, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 4, 4, "epsilon"},
    {"com.microsoft.TransposeMatMul", 1, 2, 1, "alpha transA transB"},
    {"com.microsoft.Trilu", 1, 2, 1, "upper"},
};

int64_t get_latest_opset(std::string_view domain) {
  for (const auto& [name, opset] : kStandardOpsets) {
    if (name == domain) return opset;
  }
  return kMicrosoftOpset;
}

// An operator that is newer than the node's opset has its first signature: ONNX Runtime ran
// several, such as LayerNormalization, before they were standardized.
const Signature& find_signature(const Node& node) {
  static const auto signatures = [] {
    std::map<std::string_view, std::map<int64_t, const Signature*>> by_name;
    for (const Signature& s : kStandardSignatures) by_name[s.operator_name][s.since_opset] = &s;
    for (const Signature& s : kOnnxRuntimeSignatures) by_name[s.operator_name][s.since_opset] = &s;
    return by_name;
  }();
  const auto entry = signatures.find(get_operator_name(node));
  internal_assert(entry != signatures.end(), "operator {} has a converter but no signature",
                  node.op_type);
  const auto next = entry->second.upper_bound(node.opset);
  return *(next == entry->second.begin() ? next : std::prev(next))->second;
}

std::optional<std::string> find_extra_operand(const std::vector<std::string>& names,
                                              size_t max_count, std::string_view role) {
  for (size_t index = max_count; index < names.size(); ++index) {
    if (names[index].empty()) continue;
    return fmt::format("unknown {0} {1}; it has at most {2} {0}(s)", role, index, max_count);
  }
  return std::nullopt;
}

std::optional<std::string> find_mismatch(const Node& node, const Signature& signature) {
  const std::string delimited_names = fmt::format(" {} ", signature.attribute_names);
  for (const auto& [name, value] : node.attributes) {
    // ONNX reserves this prefix for annotations that have no effect on the result.
    if (name.starts_with("__")) continue;
    const bool is_single_token = !name.empty() && name.find(' ') == std::string::npos;
    if (is_single_token && delimited_names.find(" " + name + " ") != std::string::npos) {
      continue;
    }
    return fmt::format("unknown attribute {:?}; it has {}", name,
                       signature.attribute_names.empty() ? "none" : signature.attribute_names);
  }
  if (auto extra_operand = find_extra_operand(node.inputs, signature.max_input_count, "input")) {
    return extra_operand;
  }
  return find_extra_operand(node.outputs, signature.max_output_count, "output");
}

}  // namespace

std::optional<std::string> find_signature_mismatch(const Node& node) {
  if (const int64_t latest_opset = get_latest_opset(node.domain); node.opset > latest_opset) {
    return fmt::format("opset {} is too new; the latest that is supported is {}", node.opset,
                       latest_opset);
  }
  auto mismatch = find_mismatch(node, find_signature(node));
  if (!mismatch || !node.domain.empty()) return mismatch;
  return fmt::format("{} in opset {}", *mismatch, node.opset);
}

std::optional<std::string> find_signature_mismatch(const Node& node, const Function& function) {
  const std::string attribute_names = join(function.attribute_names, " ");
  return find_mismatch(node, {.max_input_count = function.inputs.size(),
                              .max_output_count = function.outputs.size(),
                              .attribute_names = attribute_names});
}

}  // namespace tensmith::onnx
