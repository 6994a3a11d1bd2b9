#include "ops/core/sorting.h"

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/errors.h"

namespace tensmith::ops {

Value argsort(Value x, int axis, bool descending, const SymInt& count) {
  const std::string message =
      fmt::format("k = {} must be between 0 and the extent of axis {} of {}", to_string(count),
                  axis, to_string(x.type()));
  require_nonnegative(x.graph(), x.extent(axis) - count, message);
  const int last = x.rank() - 1;
  const Value keys = move_axis(x.dtype().is_bool() ? cast(x, ir::kUInt8) : x, axis, last);
  infer_result_dtype(ScalarOp::kLess, std::vector(2, keys.dtype()));
  Shape shape = keys.shape();
  shape.back() = require_size(x.graph(), count, message);
  return move_axis(x.graph().add(ir::Sort{descending}, {keys}, {ir::kInt64, shape}), last, axis);
}

Value inclusive_scan(ScalarOp op, Value x, int axis) {
  infer_result_dtype(op, std::vector(2, x.dtype()));
  return x.graph().add(ir::Scan{op, axis}, {x}, x.type());
}

}  // namespace tensmith::ops
