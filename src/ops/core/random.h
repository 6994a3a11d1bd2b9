// Counter-based random tensors. Each element is a hash of a key and its flat index, so there is no
// state: the same key produces the same values for every thread count.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// A key is a uint64 scalar. Keys derived with different `stream_id`s are independent.
Value derive_key(Value key, Value stream_id);
// A key that is new in each call of the model, and unrelated to every other one that this function
// returns. It may be drawn in the body of a branch or a loop, but is the same in all iterations of
// one call: a loop body derives its key from this one and from the iteration number.
Value draw_random_key(Graph& graph);

// In the open interval (0, 1). `dtype` is float32 or float64.
Value random_uniform(Value key, const Shape& shape, DType dtype);
// With mean 0 and standard deviation 1.
Value random_normal(Value key, const Shape& shape, DType dtype);
// True with each element's probability.
Value random_bernoulli(Value key, Value probability);
// Samples `count` class indices for each row of `logits`.
Value random_categorical(Value key, Value logits, const SymInt& count);

}  // namespace tensmith::ops
