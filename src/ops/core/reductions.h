// Reductions, and the normalizations built from them. Axes are sorted and counted from the
// start. Results keep the reduced axes with extent 1, so that they broadcast against the input.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

Value reduce(ScalarOp op, Value x, const Axes& axes);
inline Value sum(Value x, const Axes& axes) { return reduce(ScalarOp::kAdd, x, axes); }
Value mean(Value x, const Axes& axes);
// The population variance (no Bessel correction).
Value variance(Value x, const Axes& axes);
Value log_sum_exp(Value x, const Axes& axes);
// The index of the first (or last) minimum or maximum. NaN takes precedence.
Value arg_reduce(ScalarOp op, Value x, int axis, bool select_last);

Value softmax(Value x, const Axes& axes);
Value log_softmax(Value x, const Axes& axes);

struct StandardizeResult {
  Value result;
  Value mean;
  Value inverse_std;
};
// Subtracts the mean before squaring, to avoid catastrophic cancellation.
StandardizeResult standardize(Value x, const Axes& axes, double epsilon);
Value compute_inverse_rms(Value x, const Axes& axes, double epsilon);
Value rms_normalize(Value x, const Axes& axes, double epsilon);
// Both broadcast to the shape of `x`. `shift` may be empty.
Value scale_and_shift(Value x, Value scale, Value shift);
// Group normalization without the affine step: `groups` groups of channels (axis 1).
Value standardize_groups(Value x, const SymInt& groups, double epsilon);
// The four statistics are vectors over axis 1.
Value batch_normalize(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon);

}  // namespace tensmith::ops
