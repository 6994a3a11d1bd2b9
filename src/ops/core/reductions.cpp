#include "ops/core/reductions.h"

#include <cmath>

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Truncates toward zero. The sum itself may not fit the type, though the mean always does.
Value compute_integer_mean(Value x, const Axes& axes, Value count) {
  if (x.dtype().bits < 64) return cast(sum(cast(x, ir::kInt64), axes) / count, x.dtype());
  count = cast(count, x.dtype());
  const Value quotients = x / count;
  const Value remainders = sum(x - quotients * count, axes);
  const Value quotient = sum(quotients, axes) + remainders / count;
  const Value remainder = apply_binary(ScalarOp::kRem, remainders, count);
  return quotient - cast((quotient > 0) & (remainder < 0), x.dtype()) +
         cast((quotient < 0) & (remainder > 0), x.dtype());
}

}  // namespace

Value reduce(ScalarOp op, Value x, const Axes& axes) {
  const Shape reduced_shape = select_indices(x.shape(), axes);
  const DType dtype = infer_result_dtype(op, std::vector(2, x.dtype()));
  if (get_element_count(reduced_shape) == 1) return x;
  const Shape retained = select_indices(x.shape(), ir::get_complement_axes(axes, x.rank()));
  return unsqueeze(x.graph().add(ir::Reduce{op, axes}, {x}, {dtype, retained}), axes);
}

Value mean(Value x, const Axes& axes) {
  const Value count =
      create_sizes(x.graph(), {get_element_count(select_indices(x.shape(), axes))}, {});
  if (x.dtype().is_integer()) return compute_integer_mean(x, axes, count);
  return sum(x, axes) / cast(count, x.dtype());
}

Value variance(Value x, const Axes& axes) {
  const Value centered = x - mean(x, axes);
  return mean(centered * centered, axes);
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value max_value = reduce(ScalarOp::kMax, x, axes);
  const Value shift = where(equal(abs(max_value), HUGE_VAL), 0, max_value);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value arg_reduce(ScalarOp op, Value x, int axis, bool select_last) {
  require_nonnegative(x.graph(), x.extent(axis) - 1,
                      fmt::format("cannot compute argmin or argmax: axis {} of {} is empty", axis,
                                  to_string(x.type())));
  Value is_extreme = equal(x, reduce(op, x, {axis}));
  if (x.dtype().is_float()) is_extreme = is_extreme | is_nan(x);
  const ScalarOp tie_break_op = select_last ? ScalarOp::kMax : ScalarOp::kMin;
  const Value sentinel = create_scalar(x.graph(), get_reduction_identity(tie_break_op, ir::kInt64));
  return reduce(tie_break_op,
                where(is_extreme, iota_along_axis(x.graph(), x.shape(), axis), sentinel), {axis});
}

Value softmax(Value x, const Axes& axes) {
  const Value weights = exp(x - reduce(ScalarOp::kMax, x, axes));
  return weights * (1 / sum(weights, axes));
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = x - reduce(ScalarOp::kMax, x, axes);
  // The maximum's term of 1 is excluded from the sum, so that small terms are not rounded away.
  const Value is_largest = equal(shifted, 0);
  const Value ties = sum(cast(is_largest, x.dtype()), axes) - 1;
  const Value others = sum(where(is_largest, 0, exp(shifted)), axes) + ties;
  return shifted - apply_op(ScalarOp::kLog1p, {others});
}

StandardizeResult standardize(Value x, const Axes& axes, double epsilon) {
  const Value center = mean(x, axes);
  const Value centered = x - center;
  const Value inverse_std = compute_inverse_rms(centered, axes, epsilon);
  return {centered * inverse_std, center, inverse_std};
}

Value compute_inverse_rms(Value x, const Axes& axes, double epsilon) {
  return 1 / sqrt(mean(x * x, axes) + epsilon);
}

Value rms_normalize(Value x, const Axes& axes, double epsilon) {
  return x * compute_inverse_rms(x, axes, epsilon);
}

Value scale_and_shift(Value x, Value scale, Value shift) {
  x = x * broadcast_to(scale, x.shape());
  return shift ? x + broadcast_to(shift, x.shape()) : x;
}

Value standardize_groups(Value x, const SymInt& groups, double epsilon) {
  require_rank_at_least(x, 2, "the input");
  if (groups == x.extent(1)) return standardize(x, iota_vector(2, x.rank()), epsilon).result;
  const Shape grouped = concatenate(Shape{x.extent(0), groups, floor_div(x.extent(1), groups)},
                                    subrange(x.shape(), 2));
  return reshape(standardize(reshape(x, grouped), iota_vector(2, x.rank() + 1), epsilon).result,
                 x.shape());
}

Value batch_normalize(Value x, Value scale, Value bias, Value mean, Value variance,
                      double epsilon) {
  require_rank_at_least(x, 2, "the input");
  auto align_to_channels = [&](Value vector) {
    return align_to_axis(cast(vector, x.dtype()), 1, x.rank());
  };
  const Value factor = align_to_channels(scale) / sqrt(align_to_channels(variance) + epsilon);
  return (x - align_to_channels(mean)) * factor + align_to_channels(bias);
}

}  // namespace tensmith::ops
