// Layers that carry a state from one call to the next, and the routing of tokens to experts.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

struct StatefulResult {
  Value result;
  Value state;
};

// A causal depthwise convolution over [batch, channels, time]. `weights` is [channels, 1, taps].
// `past` holds the samples before `x`; empty means zeros.
StatefulResult causal_convolution(Value x, Value weights, Value past, int64_t dilation);

// The per-token inputs of linear attention, each [batch, heads, tokens, head_dim].
struct LinearAttentionInputs {
  Value queries;  // Consecutive heads may share one state head.
  Value keys;     // Consecutive state heads may share one key head.
  Value values;
  Value log_decay;  // Of each row of the state, or of all; empty for none.
  Value rate;       // The update rate (beta) of the delta rule; empty for none.
};

struct LinearAttentionResult {
  Value result;  // [batch, heads, tokens, value head_dim]
  Value state;
  Value states;  // After each token, along axis 1. Empty unless `keep_states`.
};

// For each token, the state [batch, value heads, key head_dim, value head_dim] is decayed,
// accumulates the outer product of the key and the value, and is multiplied by the query. An empty
// `state` means zeros.
LinearAttentionResult linear_attention(const LinearAttentionInputs& inputs, Value state,
                                       bool keep_states);

// result[m, s] = x[m] times weights[groups[m, s]], where `weights` is [groups, K, N].
Value grouped_matmul(Value x, Value weights, Value groups);

}  // namespace tensmith::ops
