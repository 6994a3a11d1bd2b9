#include "ops/nn/attention.h"

#include <cfloat>
#include <cmath>

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Heads of `a` that share a head of `b` are folded into the M axis, so `b` is not copied.
Value matmul_grouped_heads(Value a, Value b) {
  if (a.rank() < 3 || b.rank() < 3 || a.extent(-3) == b.extent(-3) || a.extent(-3) == 1) {
    return matmul(a, b);
  }
  const SymInt& heads = a.extent(-3);
  const SymInt& kv_head_count = b.extent(-3);
  const SymInt group = floor_div(heads, max(kv_head_count, 1));
  require_equal(a.graph(), group * kv_head_count, heads,
                fmt::format("the query head count {} must be a multiple of the KV head count {}",
                            to_string(heads), to_string(kv_head_count)));
  const Shape grouped = concatenate(subrange(a.shape(), 0, a.rank() - 3),
                                    Shape{kv_head_count, group, a.extent(-2), a.extent(-1)});
  const Value product = matmul(reshape(a, grouped), unsqueeze(b, {b.rank() - 2}));
  return reshape(product, concatenate(subrange(product.shape(), 0, product.rank() - 4),
                                      Shape{heads, product.extent(-2), product.extent(-1)}));
}

Values create_window_masks(Value scores, const AttentionOptions& options) {
  Value relative_position = iota(scores.graph(), {scores.extent(-2), scores.extent(-1)},
                                 [](const Index& i) { return i[1] - i[0]; });
  if (options.query_offset) relative_position = relative_position - options.query_offset;
  auto create_bound = [&](int64_t keys) { return create_sizes(scores.graph(), {keys}, {}); };
  Values masks;
  if (options.window_left)
    masks.push_back(relative_position >= create_bound(-*options.window_left));
  if (options.window_right)
    masks.push_back(relative_position <= create_bound(*options.window_right));
  return masks;
}

Value apply_masks(Value scores, const Values& masks) {
  for (const Value mask : masks) {
    if (!mask) continue;
    scores = mask.dtype().is_bool()
                 ? where(broadcast_to(mask, scores.shape()), scores, -HUGE_VAL)
                 : scores + broadcast_to(cast(mask, scores.dtype()), scores.shape());
  }
  return scores;
}

// Softmax over the keys. Both clamps are per row, so their cost is negligible.
Value compute_probabilities(Value scores, Value sink) {
  const Axes keys = {scores.rank() - 1};
  Value max_value = reduce(ScalarOp::kMax, scores, keys);
  if (sink) {
    sink = broadcast_to(cast(sink, scores.dtype()), max_value.shape());
    max_value = maximum(max_value, sink);
  }
  const double lowest_finite = scores.dtype() == ir::kFloat64 ? -DBL_MAX : -FLT_MAX;
  max_value = maximum(max_value, lowest_finite);
  const Value weights = exp(scores - max_value);
  const Value total = sink ? sum(weights, keys) + exp(sink - max_value) : sum(weights, keys);
  // The maximum score contributes 1, so only a fully masked row has a smaller total.
  return weights * (1 / maximum(total, 1));
}

}  // namespace

AttentionResult attention(Value queries, Value keys, Value values,
                          const AttentionOptions& options) {
  for (const Value x : {queries, keys, values}) {
    require_rank_at_least(x, 2, "the attention input");
    if (!x.dtype().is_float())
      throw_invalid_input("the attention inputs must be floating-point, got {}",
                          to_string(x.type()));
  }
  const Value scaled =
      scale_scores(matmul_grouped_heads(queries, move_axis(keys, keys.rank() - 1, keys.rank() - 2)),
                   keys, options.scale);
  const Value capped =
      options.softcap > 0 ? tanh(scaled * (1 / options.softcap)) * options.softcap : scaled;
  const Value masked =
      apply_masks(capped, concatenate(options.masks, create_window_masks(capped, options)));
  const Value scores =
      options.score_mod(cast(masked, options.softmax_dtype.value_or(masked.dtype())));
  const Value weights =
      cast(options.probability_mod(compute_probabilities(scores, options.sink)), queries.dtype());
  const Value result = matmul_grouped_heads(cast(weights, values.dtype()), values);
  return {cast(result, queries.dtype()), scaled, capped, masked, weights};
}

Value scale_scores(Value scores, Value keys, std::optional<double> scale) {
  if (scale) return scores * *scale;
  return scores *
         (1 / sqrt(cast(create_sizes(keys.graph(), {keys.extent(-1)}, {}), scores.dtype())));
}

Value split_heads(Value x, const SymInt& heads) {
  require_rank(x, 3, "the input [batch, tokens, heads * head_dim]");
  const std::string message =
      fmt::format("cannot split {} into {} heads", to_string(x.type()), to_string(heads));
  require_nonnegative(x.graph(), heads - 1, message);
  const SymInt head_dim = floor_div(x.extent(2), heads);
  require_equal(x.graph(), head_dim * heads, x.extent(2), message);
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, head_dim}), {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Value reshape_per_batch(Value vector) {
  return reshape(cast_indices(vector), {get_element_count(vector.shape()), 1, 1, 1});
}

Value create_key_indices(Value keys) { return iota_along_axis(keys.graph(), {keys.extent(-2)}, 0); }

SymInt get_past_length(Graph& graph, Value keys, Value values) {
  if (!keys && !values) return 0;
  if (!keys || !values)
    throw_invalid_input("past_key and past_value must both be present or both be absent");
  for (const Value x : {keys, values}) require_rank(x, 4, "the KV cache");
  return require_equal(
      graph, keys.extent(2), values.extent(2),
      fmt::format("past_key and past_value must have the same sequence length, got {} and {}",
                  to_string(keys.extent(2)), to_string(values.extent(2))));
}

Value append_tokens(Value past, Value new_tokens) {
  return past ? concat({past, new_tokens}, new_tokens.rank() - 2) : new_tokens;
}

Value append_tokens(Value past, Value new_tokens, Value past_lengths, const SymInt& capacity) {
  Shape shape = new_tokens.shape();
  shape[2] = capacity;
  const Value index = iota_along_axis(new_tokens.graph(), {capacity, 1}, 0);
  const Value count = create_sizes(new_tokens.graph(), {new_tokens.extent(2)}, {});
  // Indices outside the new tokens read a zero token that is appended to them.
  const Value source = where(index < past_lengths, count, minimum(index - past_lengths, count));
  const Value zero = create_scalar_like(new_tokens, 0);
  const Value appended = take_along_axis(pad(new_tokens, Shape(4), {0, 0, 1, 0}, zero),
                                         broadcast_to(source, shape), 2);
  if (!past) return appended;
  const Value padded_past = pad(past, Shape(4), {0, 0, capacity - past.extent(2), 0}, zero);
  return where(index < past_lengths, broadcast_to(padded_past, shape), appended);
}

Value apply_rotary_embedding(Value x, Value cosines, Value sines, bool interleaved) {
  require_rank(x, 4, "the input");
  require_rank(cosines, 3, "cos_cache");
  require_rank(sines, 3, "sin_cache");
  const SymInt pair_count = cosines.extent(2);
  const SymInt unrotated_dim = x.extent(3) - 2 * pair_count;
  require_nonnegative(x.graph(), unrotated_dim,
                      fmt::format("the rotary dimension {} must not exceed the head size {}",
                                  to_string(2 * pair_count), to_string(x.extent(3))));
  const int64_t step = interleaved ? 2 : 1;
  const Value first = narrow(x, 3, 0, pair_count, step);
  const Value second = narrow(x, 3, interleaved ? 1 : pair_count, pair_count, step);
  cosines = broadcast_to(unsqueeze(cosines, {1}), first.shape());
  sines = broadcast_to(unsqueeze(sines, {1}), first.shape());
  Values parts = {first * cosines - second * sines, first * sines + second * cosines};
  if (interleaved) {
    const Value stacked = concat({unsqueeze(parts[0], {4}), unsqueeze(parts[1], {4})}, 4);
    parts = {reshape(stacked, {x.extent(0), x.extent(1), x.extent(2), 2 * pair_count})};
  }
  parts.push_back(narrow(x, 3, 2 * pair_count, unrotated_dim));
  return concat(parts, 3);
}

}  // namespace tensmith::ops
