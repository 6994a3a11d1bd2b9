// The attention operators of ONNX Runtime's com.microsoft domain.
#include <cfloat>
#include <cmath>

#include "frontends/onnx/converter.h"
#include "ops/core/data_checks.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/linalg/matmul.h"
#include "ops/nn/attention.h"

namespace tensmith::onnx {
namespace {

void reject_input(Context node, size_t input_index, std::string_view name) {
  if (node.get_optional_input(input_index))
    throw_unsupported("the input {} is not supported", name);
}

void reject_attribute(Context node, std::string_view name) {
  if (node.get_bool(name, false)) throw_unsupported("the attribute {} is not supported", name);
}

// In this domain, scale=0 selects the default.
std::optional<double> get_scale(Context node) {
  const double scale = node.get_float("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

// True for unmasked keys. `mask` holds flags, or per-batch end indices and optional start indices.
Value build_key_mask(Value mask, Value keys) {
  if (mask.rank() == 2) return unsqueeze(mask > 0, {1, 2});
  if (mask.rank() == 3) return unsqueeze(mask > 0, {1});
  if (mask.rank() != 1)
    throw_unsupported("a mask of type {} is not supported; its rank must be 1, 2 or 3",
                      to_string(mask.type()));
  const SymInt& batch = keys.extent(0);
  const SymInt starts = mask.extent(0) - batch;
  mask.graph().add_shape_assert(
      starts * (starts - batch),
      fmt::format("the mask {} must have one or two indices for each of {} "
                  "sequences; the packed form of 3 * batch + 2 is not supported",
                  to_string(mask.type()), to_string(batch)));
  const Value bounds = pad(mask, {0}, {batch - starts}, create_scalar_like(mask, 0));
  const Value indices = create_key_indices(keys);
  return (indices < reshape_per_batch(narrow(bounds, 0, 0, batch))) &
         (indices >= reshape_per_batch(narrow(bounds, 0, batch, batch)));
}

// Shared by Attention and MultiHeadAttention. Their mask adds the finite mask_filter_value, so
// softmax is defined for a fully padded sequence.
AttentionOptions get_masking_options(Context node, Value keys, const SymInt& past_token_count,
                                     Value mask, Value bias) {
  AttentionOptions options{.scale = get_scale(node), .masks = {bias}};
  if (mask) {
    const Value filter_value =
        create_scalar_like(keys, node.get_float("mask_filter_value", -10000));
    options.masks.push_back(where(build_key_mask(mask, keys), 0, filter_value));
  }
  if (node.get_bool("unidirectional", false)) options.window_right = 0;
  if (past_token_count != 0)
    options.query_offset = create_sizes(node.graph(), {past_token_count}, {});
  return options;
}

Values convert_attention(Context node) {
  reject_attribute(node, "do_rotary");
  reject_attribute(node, "past_present_share_buffer");
  reject_input(node, 6, "past_sequence_length");
  const Value weights = node.get_input(1);
  require_rank(weights, 2, "the weight matrix");
  const Integers hidden_sizes_attribute = node.get_ints("qkv_hidden_sizes", {});
  if (!hidden_sizes_attribute.empty() && hidden_sizes_attribute.size() != 3)
    throw_invalid_input("qkv_hidden_sizes must have 3 elements, got {}",
                        hidden_sizes_attribute.size());
  const Shape hidden_sizes =
      hidden_sizes_attribute.empty()
          ? Shape(3, floor_div(weights.extent(1), 3))
          : Shape(hidden_sizes_attribute.begin(), hidden_sizes_attribute.end());
  auto project_input = [&](int part) {
    Value x = matmul(node.get_input(0), split(weights, 1, hidden_sizes)[part]);
    if (const Value bias = node.get_optional_input(2)) {
      x = x + split(align_to_axis(bias, 0, 1), 0, hidden_sizes)[part];
    }
    return split_heads(x, node.get_attribute<int64_t>("num_heads"));
  };

  Values past(2);
  if (const Value packed_past = node.get_optional_input(4)) {
    require_rank(packed_past, 5, "past");
    past = map(split(packed_past, 0, {1, 1}), [](Value half) { return squeeze(half, {0}); });
  }
  const Value keys = append_tokens(past[0], project_input(1));
  const Value values = append_tokens(past[1], project_input(2));
  const auto options =
      get_masking_options(node, keys, get_past_length(node.graph(), past[0], past[1]),
                          node.get_optional_input(3), node.get_optional_input(5));
  const Value result = merge_heads(attention(project_input(0), keys, values, options).result);
  if (!node.is_output_used(1)) return {result};
  return {result, concat({unsqueeze(keys, {0}), unsqueeze(values, {0})}, 0)};
}

// Splits [batch, tokens, heads, part_count, head_dim] into tensors [batch, tokens, hidden_size].
Values split_packed_qkv(Value packed, int part_count) {
  require_rank(packed, 5, "a packed input");
  return map(split(packed, 3, Shape(part_count, 1)), [](Value part) {
    return reshape(part, {part.extent(0), part.extent(1), part.extent(2) * part.extent(4)});
  });
}

Values convert_multi_head_attention(Context node) {
  reject_input(node, 8, "past_sequence_length");
  reject_input(node, 9, "cache_indirection");
  Values qkv = !node.get_optional_input(1) ? split_packed_qkv(node.get_input(0), 3)
               : !node.get_optional_input(2)
                   ? concatenate(Values{node.get_input(0)}, split_packed_qkv(node.get_input(1), 2))
                   : Values{node.get_input(0), node.get_input(1), node.get_input(2)};
  const int64_t heads = node.get_attribute<int64_t>("num_heads");
  // Rank-4 keys and values come from a KV cache, and already include the bias.
  const Values split_qkv =
      map(qkv, [&](Value x) { return x.rank() == 4 ? x : split_heads(x, heads); });
  const Shape hidden_sizes = map(split_qkv, [](Value x) { return x.extent(1) * x.extent(3); });
  const Value bias = node.get_optional_input(3);
  for (size_t i = 0; i < qkv.size(); ++i) {
    qkv[i] = bias && qkv[i].rank() == 3
                 ? split_heads(qkv[i] + split(align_to_axis(bias, 0, 1), 0, hidden_sizes)[i], heads)
                 : split_qkv[i];
  }

  const Value past_keys = node.get_optional_input(6);
  const Value past_values = node.get_optional_input(7);
  const SymInt past_token_count = get_past_length(node.graph(), past_keys, past_values);
  const Value keys = append_tokens(past_keys, qkv[1]);
  const Value values = append_tokens(past_values, qkv[2]);
  AttentionOptions options = get_masking_options(
      node, keys, past_token_count, node.get_optional_input(4), node.get_optional_input(5));
  // The causal mask starts at the first new key, but the last query attends to every key.
  const SymInt query_count = qkv[0].extent(2);
  if (const SymInt extra_key_count = qkv[1].extent(2) - query_count; extra_key_count != 0) {
    options.query_offset = iota(node.graph(), {query_count, 1}, [&](const Index& i) {
      return past_token_count + max(i[0] + 2 - query_count, 0) * extra_key_count;
    });
  }
  const AttentionResult outputs = attention(qkv[0], keys, values, options);
  // ONNX Runtime reports the score of a future key as the lowest float.
  return {merge_heads(outputs.result), keys, values, maximum(outputs.masked, -FLT_MAX)};
}

// `indices` holds the position IDs, [batch, tokens].
Value apply_rotary_at_positions(Value x, Value indices, Value cosines, Value sines,
                                bool interleaved) {
  return apply_rotary_embedding(x, take(cosines, indices, 0), take(sines, indices, 0), interleaved);
}

// Consecutive position IDs [batch, tokens] for `x`, starting at `first` in each batch entry.
Value build_position_ids(Value first, Value x) {
  return reshape(cast_indices(first), {get_element_count(first.shape()), 1}) +
         create_key_indices(x);
}

// is_packed_batching only relaxes a check of the sequence length against the tables.
Value convert_rotary_embedding(Context node) {
  if (node.get_float("scale", 1) != 1)
    throw_unsupported("a scale other than 1 is not supported, got {}", node.get_float("scale", 1));
  const Value input = node.get_input(0);
  Value cosines = node.get_input(2);
  Value sines = node.get_input(3);
  for (const Value x : {input, cosines, sines}) require_rank_at_least(x, 2, "each float input");
  if (const int64_t rotated = node.get_int("rotary_embedding_dim", 0); rotated != 0) {
    const SymInt pairs = rotated / 2;
    cosines = split(cosines, 1, {pairs, cosines.extent(1) - pairs})[0];
    sines = split(sines, 1, {pairs, sines.extent(1) - pairs})[0];
  }
  SymInt heads = node.get_int("num_heads", 0);
  if (heads == 0) heads = floor_div(input.extent(-1), max(2 * node.get_input(2).extent(1), 1));
  const Value x = input.rank() == 4 ? input : split_heads(input, heads);
  const Value ids = node.get_input(1);
  const Value rotated =
      apply_rotary_at_positions(x, ids.rank() < 2 ? build_position_ids(ids, x) : ids, cosines,
                                sines, node.get_bool("interleaved", false));
  return input.rank() == 4 ? rotated : merge_heads(rotated);
}

// The queries, keys and values, split into heads, with optional RMS normalization of Q and K.
Values get_grouped_query_inputs(Context node) {
  const int64_t heads = node.get_attribute<int64_t>("num_heads");
  const int64_t kv_heads = node.get_attribute<int64_t>("kv_num_heads");
  Values qkv =
      node.get_optional_input(1)
          ? Values{split_heads(node.get_input(0), heads), split_heads(node.get_input(1), kv_heads),
                   split_heads(node.get_input(2), kv_heads)}
          : split(split_heads(node.get_input(0), heads + 2 * SymInt(kv_heads)), 1,
                  {heads, kv_heads, kv_heads});
  const auto default_epsilon = static_cast<float>(node.get_float("qk_norm_epsilon", 1e-6F));
  for (const int i : {0, 1}) {
    const Value weight = node.get_optional_input(14 + i);
    const double epsilon =
        node.get_float(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", default_epsilon);
    if (weight) qkv[i] = scale_and_shift(rms_normalize(qkv[i], {3}, epsilon), weight, {});
  }
  return qkv;
}

// Without past tokens (prefill), positions are consecutive from ids[0, 0]; other IDs are ignored.
Value resolve_position_ids(Value ids, Value queries, const SymInt& total_length) {
  ids = broadcast_to(cast_indices(ids), {queries.extent(0), queries.extent(2)});
  const Value first = gather_nd(ids, create_sizes(ids.graph(), {0, 0}, {2}), 0);
  const Value past_token_count = create_sizes(ids.graph(), {total_length - queries.extent(2)}, {});
  return where(equal(past_token_count, 0), build_position_ids(first, queries), ids);
}

AttentionOptions get_grouped_query_options(Context node, Value keys, Value lengths,
                                           Value first_position, const SymInt& query_count) {
  AttentionOptions options{.scale = get_scale(node),
                           .softcap = node.get_float("softcap", 0),
                           .masks = {create_key_indices(keys) < lengths},
                           .query_offset = first_position};
  if (node.get_bool("causal", true)) options.window_right = 0;
  // The window counts the query's own position.
  if (const int64_t window = node.get_int("local_window_size", -1); window >= 0) {
    options.window_left = window - 1;
    // A query in the padding has the window of its sequence's last token.
    const Value query_indices = iota_along_axis(node.graph(), {query_count, 1}, 0);
    options.query_offset = minimum(first_position, lengths - 1 - query_indices);
  }
  if (const Value bias = node.get_optional_input(10)) {
    require_rank(bias, 4, "attention_bias");
    options.masks.push_back(split(bias, 3, {keys.extent(2), bias.extent(3) - keys.extent(2)})[0]);
  }
  if (const Value sinks = node.get_optional_input(11)) {
    options.sink = align_to_axis(sinks, 1, 4);
  } else if (node.get_int("smooth_softmax", 0) == 1) {
    options.sink = create_scalar_like(keys, 0);
  }
  return options;
}

void reject_unsupported_caches(Context node) {
  reject_attribute(node, "sliding_window_cache");
  reject_attribute(node, "kv_cache_bit_width");
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    if (node.get_string(name, "NONE") != "NONE")
      throw_unsupported("the attribute {} is not supported", name);
  }
  reject_input(node, 12, "k_scale");
  reject_input(node, 13, "v_scale");
}

// For each sequence, `lengths` minus the number of unpadded tokens in this call.
Value count_past_tokens(Context node, Value lengths, const SymInt& token_count) {
  const Value unpadded_counts = node.get_optional_input(16);
  if (!unpadded_counts) return maximum(lengths - create_sizes(node.graph(), {token_count}, {}), 0);
  require_in_range(unpadded_counts, 0, token_count,
                   "query_seqlens must be between 0 and the sequence length of the key");
  return maximum(lengths - reshape_per_batch(unpadded_counts), 0);
}

// [batch, queries]
Value get_rotary_positions(Context node, Value queries, Value first_position, Value lengths,
                           const SymInt& total_length) {
  const Value ids = node.get_optional_input(9);
  if (!node.get_optional_input(16)) {
    return ids ? resolve_position_ids(ids, queries, total_length)
               : build_position_ids(first_position, queries);
  }
  // The positions of padding tokens may be out of range for cos_cache and sin_cache.
  return ids ? ids
             : minimum(build_position_ids(first_position, queries), reshape(lengths - 1, {-1, 1}));
}

// The optional fourth output. ONNX Runtime reports the score of a masked key as zero.
Value select_qk_output(Context node, const AttentionResult& outputs) {
  const int64_t stage = node.get_int("qk_output", 0);
  if (stage < 0 || stage > 2) throw_invalid_input("qk_output must be 0, 1 or 2, got {}", stage);
  if (stage == 0 || !node.is_output_used(3)) return {};
  return stage == 1 ? where(equal(outputs.masked, -HUGE_VAL), 0, outputs.masked)
                    : outputs.probabilities;
}

Values convert_group_query_attention(Context node) {
  reject_unsupported_caches(node);
  Graph& graph = node.graph();
  Values qkv = get_grouped_query_inputs(node);
  const SymInt query_count = qkv[0].extent(2);
  // A layer that shares another's KV cache has no new keys: they are all in the past.
  const SymInt new_key_count = require_equal(graph, qkv[1].extent(2), qkv[2].extent(2),
                                             "key and value must have the same sequence length");
  graph.add_shape_assert(new_key_count * (new_key_count - query_count),
                         "the sequence length of key must be that of query, or 0");
  const SymInt total_length =
      require_size(graph, node.get_size(6), "total_sequence_length must be non-negative");
  const Value past_keys = node.get_optional_input(3);
  const Value past_values = node.get_optional_input(4);
  // The KV cache either grows with each call, or is a preallocated buffer.
  const SymInt past_token_count = get_past_length(graph, past_keys, past_values);
  const SymInt capacity = max(total_length, past_token_count);
  const Value lengths = reshape_per_batch(node.get_input(5)) + 1;
  const Value first_position = count_past_tokens(node, lengths, query_count);
  const Value past_lengths = count_past_tokens(node, lengths, new_key_count);
  auto read_maximum = [](Value x) { return read_integer(reduce(ScalarOp::kMax, x, {0})); };
  require_nonnegative(graph, total_length - max(read_maximum(lengths), 0),
                      "seqlens_k must be less than total_sequence_length");
  require_nonnegative(graph, past_token_count - max(read_maximum(past_lengths), 0),
                      "seqlens_k implies more past tokens than the sequence length of past_key");

  if (node.get_bool("do_rotary", false)) {
    const Value indices =
        broadcast_to(get_rotary_positions(node, qkv[0], first_position, lengths, total_length),
                     {qkv[0].extent(0), query_count});
    for (const int i : {0, 1}) {
      qkv[i] = apply_rotary_at_positions(qkv[i], narrow(indices, 1, 0, qkv[i].extent(2)),
                                         node.get_input(7), node.get_input(8),
                                         node.get_bool("rotary_interleaved", false));
    }
  }
  const Value keys = append_tokens(past_keys, qkv[1], past_lengths, capacity);
  const Value values = append_tokens(past_values, qkv[2], past_lengths, capacity);
  // Attention skips the unused capacity of the KV cache.
  const Value used_keys = narrow(keys, 2, 0, total_length);
  const AttentionResult outputs =
      attention(qkv[0], used_keys, narrow(values, 2, 0, total_length),
                get_grouped_query_options(node, used_keys, lengths, first_position, query_count));
  return {merge_heads(outputs.result), keys, values, select_qk_output(node, outputs)};
}

}  // namespace

void add_microsoft_attention_converters(ConverterTable& table) {
  table["com.microsoft.Attention"] = convert_attention;
  table["com.microsoft.GroupQueryAttention"] = convert_group_query_attention;
  table["com.microsoft.MultiHeadAttention"] = convert_multi_head_attention;
  table["com.microsoft.RotaryEmbedding"] = convert_rotary_embedding;
}

}  // namespace tensmith::onnx
