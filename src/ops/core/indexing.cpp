#include "ops/core/indexing.h"

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

Value gather(Value data, const Values& indices, const Axes& axes, const IndexFunction& source) {
  const Shape& shape = indices[0].shape();
  return data.graph().add(ir::Gather{ir::IndexMap::from_function(shape, source), axes},
                          concatenate(Values{data}, indices), {data.dtype(), shape});
}

}  // namespace

Value cast_indices(Value indices) {
  if (!indices.dtype().is_integer()) {
    throw_invalid_input("indices must be integers, got {}", to_string(indices.type()));
  }
  return cast(indices, ir::kInt64);
}

Value take(Value data, Value indices, int axis) {
  require_rank_at_least(data, axis + 1, "data");
  indices = cast_indices(indices);
  const Shape shape = concatenate(subrange(data.shape(), 0, axis), indices.shape(),
                                  subrange(data.shape(), axis + 1));
  const size_t after = axis + indices.rank();
  auto create_source_map = [&](const SymInt& selected) {
    return [=](const Index& i) {
      return concatenate(subrange(i, 0, axis), Index{selected}, subrange(i, after));
    };
  };
  if (const auto uniform_index = get_splat_value(data.graph(), indices.id())) {
    const int64_t selected = uniform_index->to_integer();
    const SymInt& extent = data.extent(axis);
    require_nonnegative(data.graph(), selected < 0 ? extent + selected : extent - 1 - selected,
                        fmt::format("index {} is out of range for axis {} of {}", selected, axis,
                                    to_string(data.type())));
    return view(data, shape, create_source_map(selected < 0 ? extent + selected : selected));
  }
  const Value broadcast_indices =
      view(indices, shape, [&](const Index& i) { return subrange(i, axis, after); });
  return gather(data, {broadcast_indices}, {axis}, create_source_map(0));
}

Value take_along_axis(Value data, Value indices, int axis) {
  const std::string message = fmt::format(
      "indices {} must have the rank of data {}, and no larger extent outside the gather axis",
      to_string(indices.type()), to_string(data.type()));
  if (indices.rank() != data.rank()) throw InvalidInput(message);
  for (const int other : ir::get_complement_axes({axis}, data.rank())) {
    require_nonnegative(data.graph(), data.extent(other) - indices.extent(other), message);
  }
  return gather(data, {cast_indices(indices)}, {axis}, [&](Index i) {
    i[axis] = 0;
    return i;
  });
}

Value gather_nd(Value data, Value indices, int batch_rank) {
  const std::string message =
      fmt::format("gather_nd: data {} and indices {} are incompatible with batch_dims = {}",
                  to_string(data.type()), to_string(indices.type()), batch_rank);
  if (batch_rank < 0 || indices.rank() <= batch_rank) throw InvalidInput(message);
  if (!indices.extent(-1).is_constant())
    throw_unsupported("the last dimension of indices must be static, got {}",
                      to_string(indices.type()));
  const int64_t index_depth = indices.extent(-1).value();
  if (index_depth < 1 || batch_rank + index_depth > data.rank()) throw InvalidInput(message);
  for (int axis = 0; axis < batch_rank; ++axis) {
    require_equal(data.graph(), data.extent(axis), indices.extent(axis), message);
  }
  const int leading_rank = indices.rank() - 1;
  const Shape shape = concatenate(subrange(indices.shape(), 0, leading_rank),
                                  subrange(data.shape(), batch_rank + index_depth));
  const Values coordinates = map(iota_vector(0, index_depth), [&](int coordinate) {
    return view(cast_indices(indices), shape, [&](const Index& i) {
      return concatenate(subrange(i, 0, leading_rank), Index{coordinate});
    });
  });
  return gather(data, coordinates, iota_vector(batch_rank, batch_rank + index_depth),
                [&](const Index& i) {
                  return concatenate(subrange(i, 0, batch_rank), Index(index_depth),
                                     subrange(i, leading_rank));
                });
}

Value one_hot(Value indices, const SymInt& depth, int axis) {
  const Value index = unsqueeze(cast(indices, ir::kInt64), {axis});
  const Value normalized =
      where(index < 0, index + create_sizes(index.graph(), {depth}, {}), index);
  return equal(normalized,
               align_to_axis(iota_along_axis(index.graph(), {depth}, 0), axis, index.rank()));
}

Value reverse_sequences(Value x, Value lengths, int batch_axis, int time_axis) {
  if (batch_axis == time_axis)
    throw_invalid_input("batch_axis and time_axis must differ, got {} for both", batch_axis);
  const Value length = align_to_axis(cast_indices(lengths), batch_axis, x.rank());
  const Value time =
      align_to_axis(iota_along_axis(x.graph(), {x.extent(time_axis)}, 0), time_axis, x.rank());
  const Value source = where(time < length, length - 1 - time, time);
  return take_along_axis(x, broadcast_to(source, x.shape()), time_axis);
}

Value arange(Graph& graph, const SymInt& start, const SymInt& limit, const SymInt& step) {
  return iota(graph, {count_steps(graph, start, limit, step)},
              [&](const Index& i) { return start + i[0] * step; });
}

Value trilu(Value x, Value offset, bool keep_upper) {
  require_rank_at_least(x, 2, "the input");
  const Value diagonal =
      iota(x.graph(), {x.extent(-2), x.extent(-1)}, [](const Index& i) { return i[1] - i[0]; });
  offset = reshape(cast_indices(offset), {});
  return where(keep_upper ? diagonal >= offset : diagonal <= offset, x, 0);
}

}  // namespace tensmith::ops
