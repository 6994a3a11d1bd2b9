// The sort and scan primitives.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// The first `count` int64 indices of a stable sort along `axis`. NaN compares as the maximum.
Value argsort(Value x, int axis, bool descending, const SymInt& count);
inline Value argsort_ascending(Value vector) { return argsort(vector, 0, false, vector.extent(0)); }
// `op` is kAdd, kMul, kMin or kMax.
Value inclusive_scan(ScalarOp op, Value x, int axis);

}  // namespace tensmith::ops
