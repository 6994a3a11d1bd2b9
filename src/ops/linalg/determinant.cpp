#include "ops/linalg/determinant.h"

#include "ops/control/control_flow.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// Eliminates column `step` of [matrix, row, column] below the diagonal, and multiplies the running
// determinant [matrix, 1, 1] by the pivot. Later steps do not read rows <= `step`.
IterationResult eliminate_column(BodyBuilder& body, const SymInt& step, const Values& carried) {
  const Value matrix = carried[0];
  const Value step_index = create_sizes(body.graph(), {step}, {});
  const Value row = iota_along_axis(body.graph(), {matrix.extent(1), 1}, 0);
  const Value magnitude = where(row < step_index, -1, abs(narrow(matrix, 2, step, 1)));
  const Value pivot_index = arg_reduce(ScalarOp::kMax, magnitude, 1, false);
  const Value current_row = narrow(matrix, 1, step, 1);
  const Value pivot_row =
      take_along_axis(matrix, broadcast_to(pivot_index, current_row.shape()), 1);
  const Value pivot = narrow(pivot_row, 2, step, 1);
  const Value swapped = where(equal(row, pivot_index), current_row, matrix);
  const Value multiple = where(equal(pivot, 0), 0, narrow(swapped, 2, step, 1) / pivot);
  return {.carried = {swapped - multiple * pivot_row,
                      carried[1] * where(equal(pivot_index, step_index), pivot, -pivot)}};
}

}  // namespace

Value determinant(Value x) {
  const std::string message =
      fmt::format("the input must be a floating-point square matrix, got {}", to_string(x.type()));
  if (x.rank() < 2 || !x.dtype().is_float()) throw InvalidInput(message);
  const SymInt order = require_equal(x.graph(), x.extent(-2), x.extent(-1), message);
  const Shape batch = subrange(x.shape(), 0, x.rank() - 2);
  const Value one = create_scalar_like(x, 1);
  if (order == 0) return broadcast_to(one, batch);
  const Value matrices = reshape(assume_shape(x, concatenate(batch, Shape{order, order})),
                                 {get_element_count(batch), order, order});
  const Values initial = {matrices, broadcast_to(one, {get_element_count(batch), 1, 1})};
  return reshape(create_loop(x.graph(), order, {}, initial, eliminate_column)[1], batch);
}

}  // namespace tensmith::ops
