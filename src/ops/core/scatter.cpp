#include "ops/core/scatter.h"

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

std::string format_mismatch_message(Value data, Value indices, Value updates) {
  return fmt::format(
      "scatter: updates {}, data {} and indices {} have incompatible shapes or dtypes",
      to_string(updates.type()), to_string(data.type()), to_string(indices.type()));
}

// Validates the dtypes, and asserts that `updates` has `shape`.
Value validate_updates(Value data, Value indices, Value updates, const Shape& shape) {
  const std::string message = format_mismatch_message(data, indices, updates);
  if (!indices.dtype().is_integer() || updates.dtype() != data.dtype() ||
      updates.rank() != std::ssize(shape)) {
    throw InvalidInput(message);
  }
  for (int axis = 0; axis < updates.rank(); ++axis)
    require_equal(data.graph(), updates.extent(axis), shape[axis], message);
  return assume_shape(updates, shape);
}

Value scatter(Value data, Value updates, const Values& indices, const Axes& axes, ScalarOp op,
              const IndexFunction& target) {
  infer_result_dtype(op, std::vector(get_op_info(op).arity, data.dtype()));
  return data.graph().add(
      ir::Scatter{ir::IndexMap::from_function(updates.shape(), target), axes, op},
      concatenate(Values{data, updates}, indices), data.type());
}

}  // namespace

Value put_along_axis(Value data, Value indices, Value updates, int axis, ScalarOp op) {
  const std::string message = format_mismatch_message(data, indices, updates);
  if (indices.rank() != data.rank()) throw InvalidInput(message);
  for (const int other : ir::get_complement_axes({axis}, data.rank())) {
    require_nonnegative(data.graph(), data.extent(other) - indices.extent(other), message);
  }
  updates = validate_updates(data, indices, updates, indices.shape());
  return scatter(data, updates, {cast(indices, ir::kInt64)}, {axis}, op, [&](Index i) {
    i[axis] = 0;
    return i;
  });
}

Value scatter_nd(Value data, Value indices, Value updates, ScalarOp op) {
  require_rank_at_least(indices, 1, "indices");
  if (!indices.extent(-1).is_constant())
    throw_unsupported("the last dimension of indices must be static, got {}",
                      to_string(indices.type()));
  const int64_t index_depth = indices.extent(-1).value();
  if (index_depth > data.rank())
    throw InvalidInput(format_mismatch_message(data, indices, updates));
  const int leading_rank = indices.rank() - 1;
  const Shape shape =
      concatenate(subrange(indices.shape(), 0, leading_rank), subrange(data.shape(), index_depth));
  updates = validate_updates(data, indices, updates, shape);
  const Values coordinates = map(iota_vector(0, index_depth), [&](int coordinate) {
    return view(cast(indices, ir::kInt64), shape, [&](const Index& i) {
      return concatenate(subrange(i, 0, leading_rank), Index{coordinate});
    });
  });
  return scatter(data, updates, coordinates, iota_vector(0, index_depth), op, [&](const Index& i) {
    return concatenate(Index(index_depth), subrange(i, leading_rank));
  });
}

Value scatter_mean(Value data, Value updates, const ScatterFunction& scatter_function) {
  if (data.dtype().is_bool())
    throw_invalid_input("a scatter with mean reduction requires numeric data, got bool");
  // The widest type of the kind, so that sums do not overflow.
  const DType accumulator_dtype{data.dtype().kind, 64};
  auto ones_like = [&](Value x) {
    return broadcast_to(create_scalar(x.graph(), Scalar::from_integer(accumulator_dtype, 1)),
                        x.shape());
  };
  const Value sums = scatter_function(cast(data, accumulator_dtype),
                                      cast(updates, accumulator_dtype), ScalarOp::kAdd);
  const Value counts = scatter_function(ones_like(data), ones_like(updates), ScalarOp::kAdd);
  const Value means = sums / counts;
  return cast(
      accumulator_dtype.is_float() ? means : means - cast(means * counts > sums, accumulator_dtype),
      data.dtype());
}

Value invert_permutation(Value permutation) {
  const Value identity = iota_along_axis(permutation.graph(), permutation.shape(), 0);
  return put_along_axis(identity, permutation, identity, 0, ScalarOp::kCopy);
}

}  // namespace tensmith::ops
