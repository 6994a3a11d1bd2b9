// Run-time assertions on tensor values.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Asserts that every element of the integer tensor `x` is in [low, high].
void require_in_range(Value x, const SymInt& low, const SymInt& high, const std::string& message);

// An integer `divisor` must not contain 0. A float one is not checked.
void require_nonzero_divisor(Value divisor);

}  // namespace tensmith::ops
