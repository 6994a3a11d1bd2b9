// Matrix multiplication.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// NumPy's matmul: vectors are promoted and leading axes broadcast.
Value matmul(Value a, Value b);

}  // namespace tensmith::ops
