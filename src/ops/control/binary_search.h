// Binary search of many values at once.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// For each of `values`, the int64 index of its lower bound (or upper bound, if `right`) along the
// last axis of `sequence`. A sequence of rank 2 or more shares its leading axes with `values`.
// The probes are those of std::lower_bound, which decides the result for NaN and unsorted data.
Value find_insertion_indices(Value sequence, Value values, bool right);

}  // namespace tensmith::ops
