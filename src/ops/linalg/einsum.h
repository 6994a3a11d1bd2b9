// Einstein summation, lowered to a sequence of matmuls.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// NumPy's einsum: the output may be implicit, "..." and extents of 1 broadcast, and a label that
// repeats within an operand takes its diagonal.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace tensmith::ops
