// Attention, and the fused operators that PyTorch's transformer modules call in eval mode.
#include "frontends/aten/converter.h"
#include "ops/core/reductions.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/activations.h"
#include "ops/nn/attention.h"

namespace tensmith::aten {
namespace {

Value convert_scaled_dot_product_attention(Context node) {
  if (node.get_float("dropout_p") != 0) {
    throw_unsupported("dropout in attention is not supported; call eval() on the model");
  }
  AttentionOptions options;
  if (node.has_argument("scale")) options.scale = node.get_float("scale");
  if (node.get_bool("is_causal")) options.window_right = 0;
  for (const char* name : {"attn_mask", "attn_bias"}) {
    if (!node.has_argument(name)) continue;
    const Value mask = node.get_tensor(name);
    options.masks = {mask.dtype().is_bool() ? mask : node.get_operand(name)};
  }
  Values operands = {node.get_operand("query"), node.get_operand("key"), node.get_operand("value")};
  // Broadcasts all three to a head axis and a common batch. ops::attention handles grouped queries.
  int rank = 0;
  for (const Value x : operands) rank = std::max(rank, x.rank());
  const int working_rank = std::max(rank, 3);
  Shape batch;
  for (Value& x : operands) {
    x = unsqueeze(x, iota_vector(0, working_rank - x.rank()));
    batch = broadcast_shapes(node.graph(), batch, subrange(x.shape(), 0, working_rank - 3));
  }
  for (Value& x : operands) {
    Shape shape = concatenate(batch, subrange(x.shape(), batch.size()));
    if (&x == operands.data() && x.extent(-3) == 1) shape[batch.size()] = operands[1].extent(-3);
    x = broadcast_to(x, shape);
  }
  return squeeze(attention(operands[0], operands[1], operands[2], options).result,
                 iota_vector(0, working_rank - rank));
}

Value apply_linear(Value x, Value weights, Value bias) {
  return matmul(x, transpose(weights, {1, 0})) + bias;
}

// `sources` are what the queries, keys and values are projected from.
AttentionResult convert_multi_head_attention(Context node, const Values& sources,
                                             const SymInt& heads) {
  constexpr int64_t kKeyPaddingMask = 1;
  const SymInt width = node.get_size("embed_dim");
  const Values parts = map(iota_vector(0, 3), [&](int part) {
    auto slice_rows = [&](NodeContext::Name name) {
      return narrow(node.get_operand(name), 0, part * width, width);
    };
    return split_heads(
        apply_linear(sources[part], slice_rows("qkv_weight"), slice_rows("qkv_bias")), heads);
  });
  AttentionOptions options;
  if (node.has_argument("mask")) {
    const Value attention_mask = ~node.get_tensor("mask", ir::kBool);
    const bool is_per_key = attention_mask.rank() == 2 && node.has_argument("mask_type") &&
                            node.get_int("mask_type") == kKeyPaddingMask;
    options.masks = {is_per_key ? unsqueeze(attention_mask, {1, 2}) : attention_mask};
  }
  AttentionResult attended = attention(parts[0], parts[1], parts[2], options);
  attended.result = apply_linear(merge_heads(attended.result), node.get_operand("proj_weight"),
                                 node.get_operand("proj_bias"));
  return attended;
}

Value convert_encoder_layer(Context node) {
  auto get_indexed_operand = [&](const char* name, int index) {
    return node.get_operand(fmt::format("{}_{}", name, index));
  };
  auto apply_residual_block = [&](Value x, int index, const std::function<Value(Value)>& block) {
    auto apply_layer_norm = [&](Value y) {
      return scale_and_shift(standardize(y, {y.rank() - 1}, node.get_float("eps")).result,
                             get_indexed_operand("norm_weight", index),
                             get_indexed_operand("norm_bias", index));
    };
    return node.get_bool("norm_first") ? x + block(apply_layer_norm(x))
                                       : apply_layer_norm(x + block(x));
  };
  const Value attended = apply_residual_block(node.get_operand("src"), 1, [&](Value x) {
    return convert_multi_head_attention(node, {x, x, x}, node.get_size("num_heads")).result;
  });
  return apply_residual_block(attended, 2, [&](Value x) {
    x = apply_linear(x, get_indexed_operand("ffn_weight", 1), get_indexed_operand("ffn_bias", 1));
    return apply_linear(node.get_bool("use_gelu") ? gelu(x) : relu(x),
                        get_indexed_operand("ffn_weight", 2), get_indexed_operand("ffn_bias", 2));
  });
}

}  // namespace

void add_transformer_converters(ConverterTable& table) {
  // PyTorch picks among the last three for CUDA tensors.
  table.add_converter(
      "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
      "_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
      "_scaled_dot_product_cudnn_attention",
      convert_scaled_dot_product_attention);
  table.add_converter("_native_multi_head_attention", [](Context n) {
    const AttentionResult attended = convert_multi_head_attention(
        n, {n.get_operand("query"), n.get_operand("key"), n.get_operand("value")},
        n.get_size("num_head"));
    if (!n.get_bool("need_weights")) return Values{attended.result};
    const bool average_weights = n.get_bool("average_attn_weights");
    return Values{attended.result, average_weights ? squeeze(mean(attended.probabilities, {1}), {1})
                                                   : attended.probabilities};
  });
  table.add_converter("_transformer_encoder_layer_fwd", convert_encoder_layer);
}

}  // namespace tensmith::aten
