// Operators that write at indices held in other tensors. Updates apply in row-major order, and
// `op` is kCopy (replace), kAdd, kMul, kMin or kMax.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// NumPy's put_along_axis: `indices` and `updates` have one shape.
Value put_along_axis(Value data, Value indices, Value updates, int axis, ScalarOp op);
// The last axis of `indices` holds coordinates into the leading axes of `data`.
Value scatter_nd(Value data, Value indices, Value updates, ScalarOp op);

// A scatter with bound indices.
using ScatterFunction = std::function<Value(Value data, Value updates, ScalarOp op)>;
// The mean of each element and the updates that are scattered to it. Integers round down.
Value scatter_mean(Value data, Value updates, const ScatterFunction& scatter_function);
// The vector that holds i at `permutation[i]`.
Value invert_permutation(Value permutation);

}  // namespace tensmith::ops
