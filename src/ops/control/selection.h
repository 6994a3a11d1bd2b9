// Operators that select elements by value. Most have data-dependent result shapes.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// The int64 indices at which the bool vector `mask` is true.
Value find_true_indices(Value mask);
// The int64 coordinates [rank, count] of the elements that are not zero, in row-major order.
Value nonzero(Value x);
// The slices along `axis` where `mask` is true. Slices beyond the length of `mask` are dropped.
Value compress(Value x, Value mask, int axis);

struct TopKResult {
  Value values;
  Value indices;
};
// Sorted, with the earlier of two equal elements first.
TopKResult top_k(Value x, const SymInt& count, int axis, bool descending);

struct UniqueResult {
  Value values;
  Value first_indices;  // Where each of `values` first occurs.
  Value inverse;        // For each input slice, its index in `values`.
  Value counts;
};
// The distinct slices along `axis`, in lexicographic order or in order of first occurrence.
// With `equal_nan`, all NaNs count as one value.
UniqueResult unique(Value x, int axis, bool sorted, bool equal_nan = true);

}  // namespace tensmith::ops
