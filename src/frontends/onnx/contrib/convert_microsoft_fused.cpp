// The fused operators that ONNX Runtime's optimizers emit. They are decomposed into primitives,
// which the compiler fuses again.
#include "frontends/onnx/converters/delegation.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/activations.h"

namespace tensmith::onnx {
namespace {

using Floats = std::vector<float>;

Value add_optional(Value x, Value addend) {
  return addend ? x + broadcast_to(addend, x.shape()) : x;
}

Axes get_last_axis(Value x) { return {normalize_axis(-1, x.rank())}; }
double get_epsilon(Context node) { return node.get_float("epsilon", 1e-12F); }

// The bias is added first, so that it can fuse into the matmul that produces the input.
Value add_skip_and_bias(Context node, size_t bias_index) {
  return add_optional(add_optional(node.get_input(0), node.get_optional_input(bias_index)),
                      node.get_input(1));
}

Values convert_skip_layer_normalization(Context node) {
  const Value x = add_skip_and_bias(node, 4);
  const auto [result, mean, inverse_deviation] =
      standardize(x, get_last_axis(x), get_epsilon(node));
  return {scale_and_shift(result, node.get_input(2), node.get_optional_input(3)),
          cast(mean, ir::kFloat32), cast(inverse_deviation, ir::kFloat32), x};
}

Values convert_skip_simplified_layer_normalization(Context node) {
  const Value x = add_skip_and_bias(node, 3);
  const Value factor =
      cast(compute_inverse_rms(x, get_last_axis(x), get_epsilon(node)), ir::kFloat32);
  return {
      scale_and_shift(rms_normalize(x, get_last_axis(x), get_epsilon(node)), node.get_input(2), {}),
      broadcast_to(create_scalar_like(factor, 0), factor.shape()), factor, x};
}

Values convert_embed_layer_normalization(Context node) {
  const Value input_ids = node.get_input(0);
  require_rank(input_ids, 2, "input_ids");
  const Value position_ids = node.get_optional_input(8)
                                 ? node.get_input(8)
                                 : iota_along_axis(node.graph(), {input_ids.extent(1)}, 0);
  Value x =
      add_optional(take(node.get_input(2), input_ids, 0), take(node.get_input(3), position_ids, 0));
  if (node.get_optional_input(1))
    x = add_optional(x, take(node.get_input(4), node.get_input(1), 0));
  const Value mask = broadcast_to(
      node.get_optional_input(7) ? node.get_input(7) : create_scalar_like(input_ids, 0),
      input_ids.shape());
  const Value lengths = squeeze(sum(cast(equal(mask, 1), ir::kInt32), {1}), {1});
  const Value normalized = standardize(x, get_last_axis(x), get_epsilon(node)).result;
  return {scale_and_shift(normalized, node.get_input(5), node.get_input(6)), lengths, x};
}

Value convert_fused_matmul(Context node) {
  auto get_operand = [&](size_t input_index, const char* batch_flag, const char* matrix_flag) {
    Value x = node.get_input(input_index);
    if (x.rank() < 2) return x;
    if (node.get_bool(batch_flag, false)) x = move_axis(x, 0, x.rank() - 2);
    return node.get_bool(matrix_flag, false) ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  return matmul(get_operand(0, "transBatchA", "transA"), get_operand(1, "transBatchB", "transB")) *
         node.get_float("alpha", 1);
}

Value apply_activation(Context node, Value x, const Floats& parameters) {
  const std::string name = node.get_string("activation", "");
  auto get_parameter = [&](size_t index) -> double {
    if (index >= parameters.size())
      throw_invalid_input("activation {} requires at least {} parameter(s), got {}", name,
                          index + 1, parameters.size());
    return parameters[index];
  };
  if (name.empty()) return x;
  if (name == "Clip") return minimum(maximum(x, get_parameter(0)), get_parameter(1));
  if (name == "Elu") return elu(x, get_parameter(0));
  if (name == "HardSigmoid") return hard_sigmoid(x, get_parameter(0), get_parameter(1));
  if (name == "HardSwish") return hard_swish(x);
  if (name == "LeakyRelu") return leaky_relu(x, get_parameter(0));
  if (name == "ParametricSoftplus") return softplus(x * get_parameter(1)) * get_parameter(0);
  if (name == "Relu") return relu(x);
  if (name == "ScaledTanh") return tanh(x * get_parameter(1)) * get_parameter(0);
  if (name == "Selu") return elu(x, get_parameter(0)) * get_parameter(1);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Softplus") return softplus(x);
  if (name == "Softsign") return softsign(x);
  if (name == "Tanh") return tanh(x);
  if (name == "ThresholdedRelu") return where(x > get_parameter(0), x, 0);
  throw_unsupported("the activation {:?} is not supported", name);
}

Value convert_fused_conv(Context node) {
  const Value y = convert_conv(node);
  const char* const name = "activation_params";
  return apply_activation(node, add_optional(y, node.get_optional_input(3)),
                          node.has_attribute(name) ? node.get_attribute<Floats>(name) : Floats());
}

Value convert_fused_gemm(Context node) {
  Floats parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (node.has_attribute(name)) parameters.push_back(node.get_attribute<float>(name));
  }
  return apply_activation(node, convert_gemm(node), parameters);
}

Value add_input_bias(Context node) {
  return add_optional(node.get_input(0), node.get_optional_input(1));
}

Value convert_quick_gelu(Context node) {
  return node.get_input(0) * sigmoid(node.get_input(0) * node.get_float("alpha", 1.702F));
}

// NhwcConv's weights are channels-last too, and NhwcFusedConv's are not.
Value convert_nhwc_conv(Context node, Value weights) {
  return to_channels_last(convert_fused_conv(node.replace_inputs(
      {to_channels_first(node.get_input(0)), weights, node.get_optional_input(2),
       to_channels_first(node.get_optional_input(3))})));
}

Value convert_bias_split_gelu(Context node) {
  const Value x = add_input_bias(node);
  const Values halves = split(x, get_last_axis(x)[0], Shape(2, floor_div(x.extent(-1), 2)));
  return halves[0] * gelu(halves[1]);
}

// Also SkipGroupNorm, whose second output is the sum that it normalizes.
Values convert_group_norm(Context node) {
  const int64_t group_count = node.get_attribute<int64_t>("groups");
  const int64_t activation = node.get_attribute<int64_t>("activation");
  if (group_count < 1) throw_invalid_input("groups must be positive, got {}", group_count);
  if (activation != 0 && activation != 1)
    throw_invalid_input("activation must be 0 or 1, got {}", activation);
  const bool is_channels_last = node.get_bool("channels_last", true);
  auto import_layout = [&](Value x) { return is_channels_last ? to_channels_first(x) : x; };
  auto export_layout = [&](Value x) { return is_channels_last ? to_channels_last(x) : x; };
  auto get_channel_parameter = [&](size_t index) {
    return align_to_axis(node.get_input(index), 1, 4);
  };
  require_rank(node.get_input(0), 4, "the input");
  Value x = import_layout(node.get_input(0));
  if (const Value skip = node.get_optional_input(3)) {
    x = add_optional(x, skip.rank() == 2 ? unsqueeze(skip, {2, 3}) : import_layout(skip));
  }
  if (node.get_optional_input(4)) x = add_optional(x, get_channel_parameter(4));
  const Value y =
      scale_and_shift(standardize_groups(x, group_count, node.get_float("epsilon", 1e-5F)),
                      get_channel_parameter(1), get_channel_parameter(2));
  return {export_layout(activation == 1 ? y * sigmoid(y) : y), export_layout(x)};
}

}  // namespace

void add_microsoft_fused_converters(ConverterTable& table) {
  auto add_converter = [&](const std::string& name, Converter convert) {
    table["com.microsoft." + name] = std::move(convert);
  };
  add_converter("BiasAdd",
                [](Context n) { return add_optional(add_input_bias(n), n.get_input(2)); });
  add_converter("BiasGelu", [](Context n) { return gelu(add_input_bias(n)); });
  add_converter("BiasSplitGelu", convert_bias_split_gelu);
  add_converter("EmbedLayerNormalization", convert_embed_layer_normalization);
  add_converter("FastGelu", [](Context n) { return gelu_tanh(add_input_bias(n)); });
  add_converter("FusedConv", convert_fused_conv);
  add_converter("FusedGemm", convert_fused_gemm);
  add_converter("FusedMatMul", convert_fused_matmul);
  add_converter("Gelu", [](Context n) { return gelu(n.get_input(0)); });
  add_converter("GemmFastGelu", [](Context n) {
    return gelu_tanh(add_optional(matmul(n.get_input(0), n.get_input(1)), n.get_optional_input(2)));
  });
  add_converter("GroupNorm", convert_group_norm);
  add_converter("NhwcConv",
                [](Context n) { return convert_nhwc_conv(n, to_channels_first(n.get_input(1))); });
  add_converter("NhwcFusedConv", [](Context n) { return convert_nhwc_conv(n, n.get_input(1)); });
  add_converter("NhwcMaxPool", [](Context n) {
    return to_channels_last(
        convert_max_pool(n.replace_inputs({to_channels_first(n.get_input(0))})).values[0]);
  });
  add_converter("QuickGelu", convert_quick_gelu);
  add_converter("SkipGroupNorm", convert_group_norm);
  add_converter("SkipLayerNormalization", convert_skip_layer_normalization);
  add_converter("SkipSimplifiedLayerNormalization", convert_skip_simplified_layer_normalization);
  add_converter("TransposeMatMul", convert_fused_matmul);
  // These were standardized in the default domain with the same semantics.
  for (const char* name :
       {"CausalConvWithState", "GatherND", "GridSample", "LinearAttention", "Trilu"}) {
    add_converter(name, [name](Context n) {
      return convert_as(name, n, get_optional_inputs(n, n.input_count()));
    });
  }
}

}  // namespace tensmith::onnx
