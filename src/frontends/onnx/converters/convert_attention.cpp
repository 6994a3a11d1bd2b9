// The default domain's attention and rotary embedding.
#include <cmath>

#include "frontends/onnx/converter.h"
#include "ops/core/indexing.h"
#include "ops/nn/attention.h"

namespace tensmith::onnx {
namespace {

// Converts a rank-3 or rank-4 input to [batch, heads, tokens, head_dim].
Value get_input_with_split_heads(Context node, size_t input_index,
                                 std::string_view heads_attribute) {
  const Value x = node.get_input(input_index);
  if (x.rank() != 4) return split_heads(x, node.get_attribute<int64_t>(heads_attribute));
  if (const int64_t heads = node.get_int(heads_attribute, 0); heads != 0) {
    require_equal(node.graph(), x.extent(1), heads,
                  fmt::format("{} is {}, which does not match {}", heads_attribute, heads,
                              to_string(x.type())));
  }
  return x;
}

Value restore_input_layout(Context node, Value x) {
  return node.get_input(0).rank() == 4 ? x : merge_heads(x);
}

// Keys beyond the last dimension of `mask` are masked out.
Value pad_mask(Value mask, const SymInt& key_count) {
  if (!mask || mask.rank() == 0) return mask;
  Shape pads_after(mask.rank());
  pads_after.back() = key_count - mask.extent(-1);
  require_nonnegative(
      mask.graph(), pads_after.back(),
      fmt::format("the last dimension of attn_mask {} must not exceed the key count {}",
                  to_string(mask.type()), to_string(key_count)));
  if (!mask.dtype().is_bool() && !mask.dtype().is_float()) mask = cast(mask, ir::kFloat64);
  return pad(mask, Shape(mask.rank()), pads_after,
             create_scalar_like(mask, mask.dtype().is_bool() ? 0 : -HUGE_VAL));
}

std::optional<int64_t> get_window_size(Context node, std::string_view name) {
  const int64_t size = node.get_int(name, -1);
  if (size < -1) throw_invalid_input("{} must be at least -1, got {}", name, size);
  return size < 0 ? std::nullopt : std::optional(size);
}

Values convert_attention(Context node) {
  const Value past_keys = node.get_optional_input(4);
  const Value past_values = node.get_optional_input(5);
  const SymInt past_token_count = get_past_length(node.graph(), past_keys, past_values);
  const Value queries = get_input_with_split_heads(node, 0, "q_num_heads");
  const Value keys = append_tokens(past_keys, get_input_with_split_heads(node, 1, "kv_num_heads"));
  const Value values =
      append_tokens(past_values, get_input_with_split_heads(node, 2, "kv_num_heads"));

  AttentionOptions options{.softcap = node.get_float("softcap", 0),
                           .masks = {pad_mask(node.get_optional_input(3), keys.extent(2))},
                           .window_left = get_window_size(node, "left_window_size"),
                           .window_right = node.get_bool("is_causal", false)
                                               ? 0
                                               : get_window_size(node, "right_window_size")};
  if (node.has_attribute("scale")) options.scale = node.get_float("scale", 1);
  if (node.has_attribute("softmax_precision")) {
    // Low-precision floats are promoted to float32, as in all other operators.
    const DType precision = to_dtype(node.get_attribute<int64_t>("softmax_precision"));
    options.softmax_dtype = precision.is_storage_only() ? ir::kFloat32 : precision;
  }
  if (past_keys) options.query_offset = create_sizes(node.graph(), {past_token_count}, {});
  if (node.get_optional_input(6)) {
    if (past_keys)
      throw_invalid_input("nonpad_kv_seqlen cannot be combined with past_key and past_value");
    const Value lengths = reshape_per_batch(node.get_input(6));
    options.masks.push_back(create_key_indices(keys) < lengths);
    options.query_offset = lengths - create_sizes(node.graph(), {queries.extent(2)}, {});
  }

  const auto [result, scaled, capped, masked, probabilities] =
      attention(queries, keys, values, options);
  const Values stages = {scaled, capped, masked, probabilities};
  const int64_t stage = node.get_int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3)
    throw_invalid_input("qk_matmul_output_mode must be in [0, 3], got {}", stage);
  return {restore_input_layout(node, result), keys, values, stages[stage]};
}

Value convert_rotary_embedding(Context node) {
  const Value x = get_input_with_split_heads(node, 0, "num_heads");
  const int64_t rotary_dim = node.get_int("rotary_embedding_dim", 0);
  auto get_cache = [&](size_t input_index) {
    const Value cache = node.get_input(input_index);
    require_rank_at_least(cache, 2, input_index == 1 ? "cos_cache" : "sin_cache");
    require_equal(node.graph(), 2 * cache.extent(-1), rotary_dim == 0 ? x.extent(3) : rotary_dim,
                  fmt::format("the last dimension of cos_cache and sin_cache must be "
                              "rotary_embedding_dim / 2 = {} / 2, got {}",
                              to_string(rotary_dim == 0 ? x.extent(3) : SymInt(rotary_dim)),
                              to_string(cache.extent(-1))));
    return node.get_optional_input(3) ? take(cache, node.get_input(3), 0) : cache;
  };
  return restore_input_layout(node, apply_rotary_embedding(x, get_cache(1), get_cache(2),
                                                           node.get_bool("interleaved", false)));
}

}  // namespace

void add_attention_converters(ConverterTable& table) {
  table["Attention"] = convert_attention;
  table["RotaryEmbedding"] = convert_rotary_embedding;
}

}  // namespace tensmith::onnx
