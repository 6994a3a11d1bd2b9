// Scaled dot-product attention, KV cache updates and rotary embedding. Queries, keys and values are
// [batch..., heads, tokens, head_dim].
#pragma once

#include <optional>

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

struct AttentionOptions {
  std::optional<double> scale;  // Defaults to 1 / sqrt(head_dim).
  double softcap = 0;           // If positive, tanh limits scores to (-softcap, softcap).
  // Each broadcasts to the scores [batch..., heads, queries, keys]. A bool mask selects the keys to
  // attend to; other masks are added. Empty Values are skipped.
  Values masks;
  // The sliding window, in keys to either side of the query. Causal is window_right = 0.
  std::optional<int64_t> window_left;
  std::optional<int64_t> window_right;
  // The key index of the first query: int64 that broadcasts to the scores. Empty means 0.
  Value query_offset;
  // The attention sink: the score of an extra key whose value is zero. It broadcasts to [batch...,
  // heads, queries, 1].
  Value sink;
  std::optional<DType> softmax_dtype;
  // Applied to the input and to the output of the softmax.
  std::function<Value(Value)> score_mod = std::identity();
  std::function<Value(Value)> probability_mod = std::identity();
};

// The output and the intermediate scores of each stage.
struct AttentionResult {
  Value result;
  Value scaled;
  Value capped;
  Value masked;
  Value probabilities;
};

// Supports grouped-query attention: consecutive query heads share a KV head. A fully masked row
// produces zeros.
AttentionResult attention(Value queries, Value keys, Value values, const AttentionOptions& options);

// Multiplies by `scale`, which defaults to 1 / sqrt(head_dim).
Value scale_scores(Value scores, Value keys, std::optional<double> scale);

// [batch, tokens, heads * head_dim] to [batch, heads, tokens, head_dim], and the inverse.
Value split_heads(Value x, const SymInt& heads);
Value merge_heads(Value x);
// A vector with one integer for each batch entry, as int64 [batch, 1, 1, 1].
Value reshape_per_batch(Value vector);
// The int64 indices [keys].
Value create_key_indices(Value keys);
// The token count of a KV cache, or 0 if `keys` and `values` are both empty.
SymInt get_past_length(Graph& graph, Value keys, Value values);
// Appends tokens to those of `past`, which may be empty.
Value append_tokens(Value past, Value new_tokens);
// A KV cache of `capacity` tokens: for each batch entry, the first `past_lengths` tokens of `past`
// (which may be empty), then `new_tokens`, then zeros. `past_lengths` is int64 [batch, 1, 1, 1].
Value append_tokens(Value past, Value new_tokens, Value past_lengths, const SymInt& capacity);

// Rotates pairs of the first rotary_dim elements of the last axis. A pair is adjacent if
// `interleaved`, else rotary_dim / 2 apart. The tables are [batch, tokens, rotary_dim / 2].
Value apply_rotary_embedding(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace tensmith::ops
