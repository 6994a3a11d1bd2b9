#include "ops/nn/sequence_models.h"

#include "ops/control/control_flow.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/scatter.h"
#include "ops/core/shape_ops.h"
#include "ops/core/sorting.h"
#include "ops/linalg/matmul.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// repeat_interleave along axis 1, to `heads` heads.
Value repeat_heads(Value x, const SymInt& heads) {
  const SymInt repeats = floor_div(heads, x.extent(1));
  require_equal(x.graph(), repeats * x.extent(1), heads,
                fmt::format("the head count {} must divide the head count {}",
                            to_string(x.extent(1)), to_string(heads)));
  Shape shape = x.shape();
  shape[1] = heads;
  return view(x, shape, [&](Index i) {
    i[1] = floor_div(i[1], repeats);
    return i;
  });
}

}  // namespace

StatefulResult causal_convolution(Value x, Value weights, Value past, int64_t dilation) {
  require_rank(x, 3, "the input");
  require_rank(weights, 3, "the weight");
  if (dilation < 1) throw_invalid_input("dilation must be positive, got {}", dilation);
  const SymInt& taps = weights.extent(2);
  require_nonnegative(x.graph(), taps - 1,
                      "the kernel size must be positive, got " + to_string(taps));
  const Shape history = {x.extent(0), x.extent(1), (taps - 1) * dilation};
  const Value samples =
      concat({broadcast_to(past ? past : create_scalar_like(x, 0), history), x}, 2);
  const Value windows = view(samples, concatenate(x.shape(), Shape{taps}), [&](const Index& i) {
    return Index{i[0], i[1], i[2] + i[3] * dilation};
  });
  return {squeeze(sum(windows * reshape(weights, {x.extent(1), 1, taps}), {3}), {3}),
          narrow(samples, 2, x.extent(2), history[2])};
}

LinearAttentionResult linear_attention(const LinearAttentionInputs& inputs, Value state,
                                       bool keep_states) {
  Graph& graph = inputs.values.graph();
  const SymInt heads = inputs.values.extent(1);
  const SymInt tokens = inputs.values.extent(2);
  const SymInt result_heads = max(heads, inputs.queries.extent(1));
  const Shape shape = {inputs.values.extent(0), heads, inputs.keys.extent(3),
                       inputs.values.extent(3)};
  const Value decay = inputs.log_decay ? exp(inputs.log_decay) : Value();
  for (const Value x : {inputs.queries, inputs.keys, decay, inputs.rate}) {
    if (!x) continue;
    require_equal(graph, x.extent(2), tokens,
                  fmt::format("all inputs must have the sequence length {}, got {}",
                              to_string(tokens), to_string(x.type())));
  }

  auto build_step = [&](BodyBuilder& builder, const SymInt& token, const Values& carried) {
    auto get_token_row = [&](Value x) { return narrow(builder.capture(x), 2, token, 1); };
    auto get_token_column = [&](Value x, const SymInt& count) {
      return broadcast_to(repeat_heads(move_axis(get_token_row(x), 3, 2), count),
                          {shape[0], count, shape[2], shape[3]});
    };
    const Value key = get_token_column(inputs.keys, heads);
    const Value decayed = decay ? carried[0] * get_token_column(decay, heads) : carried[0];
    Value update = get_token_row(inputs.values);
    if (inputs.rate) {
      update = (update - sum(decayed * key, {2})) *
               broadcast_to(get_token_row(inputs.rate), update.shape());
    }
    const Value next = decayed + key * update;
    const Value weighted_state =
        repeat_heads(next, result_heads) * get_token_column(inputs.queries, result_heads);
    return IterationResult{.carried = {next},
                           .stacked = concatenate(Values{squeeze(sum(weighted_state, {2}), {2})},
                                                  Values(keep_states ? 1 : 0, next))};
  };
  const Value initial = broadcast_to(state ? state : create_scalar_like(inputs.values, 0), shape);
  const Values results = create_loop(graph, tokens, {}, {initial}, build_step);
  return {move_axis(results[1], 0, 2), results[0],
          keep_states ? move_axis(results[2], 0, 1) : Value()};
}

// Rows are sorted by group, so that each group is one dense matmul with prepacked weights.
Value grouped_matmul(Value x, Value weights, Value groups) {
  require_rank(x, 2, "the input");
  require_rank(weights, 3, "weights");
  require_rank(groups, 2, "group_indices");
  if (!weights.extent(0).is_constant())
    throw_unsupported("the group count (axis 0 of weights) must be static, got {}",
                      to_string(weights.type()));
  if (weights.extent(0) == 0)
    throw_invalid_input("the group count (axis 0 of weights) must be positive, got 0");
  Graph& graph = x.graph();
  require_equal(
      graph, x.extent(0), groups.extent(0),
      fmt::format("the input and group_indices must have the same row count, got {} and {}",
                  to_string(x.extent(0)), to_string(groups.extent(0))));
  const Value group_count = create_sizes(graph, {weights.extent(0)}, {});
  Value selected = reshape(cast_indices(groups), {get_element_count(groups.shape())});
  // A negative group is out of range too.
  selected = where(selected < 0, selected - group_count, selected);
  const Value counts = put_along_axis(
      broadcast_to(create_scalar_like(selected, 0), {weights.extent(0)}), selected,
      broadcast_to(create_scalar_like(selected, 1), selected.shape()), 0, ScalarOp::kAdd);
  const Value order = argsort_ascending(selected);
  const Value rows = take(x, order / create_sizes(graph, {groups.extent(1)}, {}), 0);

  const std::vector<int> all_groups = iota_vector(0, weights.extent(0).value());
  const Values parts = split(rows, 0, map(all_groups, [&](int group) {
                               return require_size(graph, read_integer(narrow(counts, 0, group, 1)),
                                                   "the row count of a group must not be negative");
                             }));
  const Values group_results = map(all_groups, [&](int group) {
    return matmul(parts[group], squeeze(narrow(weights, 0, group, 1), {0}));
  });
  return take(concat(group_results, 0), reshape(invert_permutation(order), groups.shape()), 0);
}

}  // namespace tensmith::ops
