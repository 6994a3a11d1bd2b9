#include "ops/linalg/matmul.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {

Value matmul(Value a, Value b) {
  const std::string message =
      fmt::format("cannot multiply {} by {}", to_string(a.type()), to_string(b.type()));
  if (a.rank() == 0 || b.rank() == 0 || a.dtype() != b.dtype() || a.dtype().is_bool()) {
    throw InvalidInput(message);
  }
  Graph& graph = a.graph();
  const SymInt& inner = b.extent(b.rank() == 1 ? 0 : -2);
  const SymInt reduction_extent =
      require_equal(graph, a.extent(-1), inner,
                    fmt::format("{}: the inner dimensions, {} and {}, must be equal", message,
                                to_string(a.extent(-1)), to_string(inner)));
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {a.rank() - 1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {b.rank() - 2});

  const Shape a_batch = subrange(a.shape(), 0, a.rank() - 2);
  Shape b_batch = subrange(b.shape(), 0, b.rank() - 2);
  const Shape batch_shape = broadcast_shapes(graph, a_batch, b_batch);
  // Trailing batch axes along which `b` is broadcast are folded into the M axis.
  b_batch = concatenate(Shape(batch_shape.size() - b_batch.size(), 1), b_batch);
  while (!b_batch.empty() && b_batch.back() == 1) b_batch.pop_back();
  const Shape batch = subrange(batch_shape, 0, b_batch.size());

  const Shape rows = {a.extent(-2)};
  const Shape matrix = {reduction_extent, b.extent(-1)};
  const Value lhs =
      broadcast_to(assume_shape(a, concatenate(a_batch, rows, Shape{reduction_extent})),
                   concatenate(batch_shape, rows, Shape{reduction_extent}));
  const Value rhs =
      broadcast_to(reshape(b, concatenate(b_batch, matrix)), concatenate(batch, matrix));
  return graph.add(ir::Contraction{.batch_rank = static_cast<int>(batch.size())}, {lhs, rhs},
                   {a.dtype(), concatenate(batch_shape, rows, Shape{b.extent(-1)})});
}

}  // namespace tensmith::ops
