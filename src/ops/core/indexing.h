// Gather operators, and operators that compute on element indices.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Integers of any type as int64.
Value cast_indices(Value indices);

// NumPy's take: the axes of `indices` replace `axis`.
Value take(Value data, Value indices, int axis);
// NumPy's take_along_axis.
Value take_along_axis(Value data, Value indices, int axis);
// The last axis of `indices` holds coordinates into the axes of `data` after the shared batch.
Value gather_nd(Value data, Value indices, int batch_rank);

// Booleans with a new axis of `depth` classes. Negative indices count from the end, and those out
// of range match no class.
Value one_hot(Value indices, const SymInt& depth, int axis);
// Reverses the first `lengths[b]` steps of each batch entry b.
Value reverse_sequences(Value x, Value lengths, int batch_axis, int time_axis);

// range(start, limit, step) as int64.
Value arange(Graph& graph, const SymInt& start, const SymInt& limit, const SymInt& step);
// Zeroes the elements below (if `keep_upper`) or above diagonal `offset` of the last two axes.
Value trilu(Value x, Value offset, bool keep_upper);

}  // namespace tensmith::ops
