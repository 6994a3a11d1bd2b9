// Determinants.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Of the square matrices in the last two axes, by elimination with partial pivoting.
Value determinant(Value x);

}  // namespace tensmith::ops
