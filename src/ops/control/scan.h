// Scans (prefix reductions) along an axis.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// An inclusive or `exclusive` scan, from the last element if `reverse`.
Value scan_axis(ScalarOp op, Value x, int axis, bool exclusive, bool reverse);
Value logcumsumexp(Value x, int axis);

}  // namespace tensmith::ops
