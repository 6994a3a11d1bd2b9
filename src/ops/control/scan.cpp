#include "ops/control/scan.h"

#include <cmath>

#include "ops/control/control_flow.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "ops/core/sorting.h"

namespace tensmith::ops {
namespace {

// Shifts the elements by `distance` along `axis`, padding with `fill`.
Value shift_along_axis(Value x, int axis, const SymInt& distance, Value fill) {
  Shape before(x.rank());
  Shape after(x.rank());
  before[axis] = distance;
  after[axis] = -distance;
  return pad(x, before, after, fill);
}

Value log_add_exp(Value a, Value b) {
  const Value larger = maximum(a, b);
  return where(equal(abs(larger), HUGE_VAL), larger,
               larger + apply_op(ScalarOp::kLog1p, {exp(minimum(a, b) - larger)}));
}

}  // namespace

Value scan_axis(ScalarOp op, Value x, int axis, bool exclusive, bool reverse) {
  auto apply_direction = [&](Value y) {
    return reverse ? narrow(y, axis, y.extent(axis) - 1, y.extent(axis), -1) : y;
  };
  x = apply_direction(x);
  if (exclusive)
    x = shift_along_axis(x, axis, 1,
                         create_scalar(x.graph(), get_reduction_identity(op, x.dtype())));
  return apply_direction(inclusive_scan(op, x, axis));
}

// No single shift keeps every prefix's exponentials in range, so this combines in log space,
// doubling the span that each element covers.
Value logcumsumexp(Value x, int axis) {
  auto is_below_extent = [&](Value span) {
    return span < create_sizes(span.graph(), {x.extent(axis)}, {});
  };
  auto double_span = [&](BodyBuilder& /*region*/, const SymInt& /*iteration*/,
                         const Values& carried) {
    const Value sums = carried[0];
    const Value span = carried[1];
    const Value shifted =
        shift_along_axis(sums, axis, read_integer(span), create_scalar_like(sums, -HUGE_VAL));
    return IterationResult{.condition = is_below_extent(span * 2),
                           .carried = {log_add_exp(sums, shifted), span * 2}};
  };
  const Value one = create_sizes(x.graph(), {1}, {});
  return create_loop(x.graph(), std::nullopt, is_below_extent(one), {x, one}, double_span)[0];
}

}  // namespace tensmith::ops
