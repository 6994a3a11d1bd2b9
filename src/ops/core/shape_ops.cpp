#include "ops/core/shape_ops.h"

#include <limits>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

using ir::IndexMap;

Value create_invertible_view(Value x, const Shape& shape, const IndexFunction& source,
                             const IndexFunction& inverse) {
  return x.graph().add(
      ir::View{IndexMap::from_function(shape, source), IndexMap::from_function(x.shape(), inverse)},
      {x}, {x.dtype(), shape});
}

// The index in `to` of the element at `index` in `from`. Groups of axes with equal element counts
// are mapped independently, which keeps the expressions small.
Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  for (size_t i = 0; i < from.size(); ++i) {
    for (size_t j = i == 0 ? 1 : 0; j < to.size(); ++j) {
      const Shape from_head = subrange(from, 0, i);
      const Shape to_head = subrange(to, 0, j);
      if (get_element_count(from_head) != get_element_count(to_head)) continue;
      return concatenate(unravel_index(ravel_index(index, from_head), to_head),
                         reshape_index(subrange(index, i), subrange(from, i), subrange(to, j)));
    }
  }
  return unravel_index(ravel_index(index, from), to);
}

// Whether `capped` is min(size, limit), as when position embeddings are sliced to the sequence
// length. It is 1 only if `size` is, so the two never broadcast.
bool is_min_with_constant(const SymInt& capped, const SymInt& size) {
  const ir::Atom* atom = capped.as_atom();
  return atom != nullptr && atom->kind == ir::Atom::Kind::kMin && atom->rhs == size &&
         is_provably_less(1, atom->lhs);
}

void require_broadcastable(Graph& graph, const SymInt& from, const SymInt& to,
                           const std::string& message) {
  graph.add_shape_assert((to - from) * (from - 1), message);
}

SymInt resolve_bound(const SymInt& bound, const SymInt& extent, const SymInt& low,
                     const SymInt& high) {
  // Exporters encode an unbounded slice as the maximum int32 or int64.
  const int64_t unbounded_threshold = std::max<int64_t>(std::numeric_limits<int32_t>::max() - 1,
                                                        extent.is_constant() ? extent.value() : 0);
  if (bound.is_constant() && bound.value() > unbounded_threshold) return high;
  if (bound.is_constant() && bound.value() < -unbounded_threshold - 1) return min(low, high);
  // The lowest int64 has no negation.
  const SymInt clamped = depends_on_data(bound) ? max(bound, -extent - 1) : bound;
  return clamp(clamped + extent * clamp(-clamped, 0, 1), low, high);
}

Shape compute_padded_shape(Value x, const Shape& before, const Shape& after) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    require_nonnegative(x.graph(), shape[axis],
                        fmt::format("the negative pads exceed the extent of axis {} of {}", axis,
                                    to_string(x.type())));
  }
  return shape;
}

void require_block_arguments(Value x, int64_t block) {
  if (x.rank() != 4)
    throw_invalid_input("the input must have 4 dimensions, got {}", to_string(x.type()));
  if (block < 1) throw_invalid_input("the block size must be positive, got {}", block);
}

}  // namespace

Value view(Value x, const Shape& shape, const IndexFunction& source) {
  return x.graph().add(ir::View{IndexMap::from_function(shape, source)}, {x}, {x.dtype(), shape});
}

Value assume_shape(Value x, const Shape& shape) {
  return shape == x.shape() ? x : view(x, shape, [](const Index& i) { return i; });
}

Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(graph, b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    SymInt& extent = result[a.size() - b.size() + axis];
    const SymInt lhs = extent;
    const SymInt& rhs = b[axis];
    if (lhs == rhs || rhs == 1 || lhs == 1) {
      extent = lhs == 1 ? rhs : lhs;
      continue;
    }
    extent = is_min_with_constant(lhs, rhs)   ? rhs
             : is_min_with_constant(rhs, lhs) ? lhs
                                              : broadcast(lhs, rhs);
    const std::string message =
        fmt::format("cannot broadcast {} with {}: {} and {} must be equal, or one of them 1",
                    to_string(a), to_string(b), to_string(lhs), to_string(rhs));
    require_broadcastable(graph, lhs, extent, message);
    require_broadcastable(graph, rhs, extent, message);
  }
  return result;
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const std::string message =
      fmt::format("cannot broadcast {} to {}", to_string(x.type()), to_string(shape));
  if (x.shape().size() > shape.size()) throw InvalidInput(message);
  const size_t added = shape.size() - x.rank();
  return view(x, shape, [&](const Index& i) {
    Index source = subrange(i, added);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.extent(axis) == shape[added + axis]) continue;
      require_broadcastable(x.graph(), x.extent(axis), shape[added + axis], message);
      source[axis] *= clamp(x.extent(axis) - 1, 0, 1);
    }
    return source;
  });
}

Value zeros(Graph& graph, const ir::TensorType& type) {
  return broadcast_to(create_scalar(graph, Scalar{type.dtype}), type.shape);
}

Value align_to_axis(Value vector, int axis, int rank) {
  if (vector.rank() != 1)
    throw_invalid_input("expected a 1-D tensor, got {}", to_string(vector.type()));
  return unsqueeze(vector, iota_vector(1, rank - axis));
}

Value reshape(Value x, Shape shape) {
  const std::string message =
      fmt::format("cannot reshape {} to {}", to_string(x.type()), to_string(shape));
  const SymInt count = get_element_count(x.shape());
  const auto inferred = std::ranges::find(shape, SymInt(-1));
  if (inferred != shape.end()) *inferred = 1;
  for (const SymInt& extent : shape) require_nonnegative(x.graph(), extent, message);
  if (inferred != shape.end()) *inferred = floor_div(count, get_element_count(shape));
  require_equal(x.graph(), count, get_element_count(shape), message);
  return create_invertible_view(
      x, shape, [&](const Index& i) { return reshape_index(i, shape, x.shape()); },
      [&](const Index& i) { return reshape_index(i, x.shape(), shape); });
}

Value flatten_to_matrix(Value x, int axis) {
  return reshape(x, {get_element_count(subrange(x.shape(), 0, axis)),
                     get_element_count(subrange(x.shape(), axis))});
}

Value transpose(Value x, const Axes& order) {
  if (!std::ranges::is_permutation(order, iota_vector(0, x.rank()))) {
    throw_invalid_input("{} is not a permutation of the axes of {}",
                        to_string(Shape(order.begin(), order.end())), to_string(x.type()));
  }
  Axes inverse_order(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) inverse_order[order[axis]] = axis;
  return create_invertible_view(
      x, select_indices(x.shape(), order),
      [&](const Index& i) { return select_indices(i, inverse_order); },
      [&](const Index& i) { return select_indices(i, order); });
}

Value move_axis(Value x, int from, int to) {
  Axes order = ir::get_complement_axes({from}, x.rank());
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value squeeze(Value x, const Axes& axes) {
  for (const int axis : axes) {
    require_equal(x.graph(), x.extent(axis), 1,
                  fmt::format("cannot squeeze axis {} of {}: its extent must be 1", axis,
                              to_string(x.type())));
  }
  const Axes retained = ir::get_complement_axes(axes, x.rank());
  return create_invertible_view(
      x, select_indices(x.shape(), retained),
      [&](const Index& i) { return insert_at_axes(i, axes, Index(axes.size())); },
      [&](const Index& i) { return select_indices(i, retained); });
}

Value unsqueeze(Value x, const Axes& axes) {
  return reshape(x, insert_at_axes(x.shape(), axes, Shape(axes.size(), 1)));
}

Value tile(Value x, const std::vector<SymInt>& repeats) {
  if (std::ssize(repeats) != x.rank()) {
    throw_invalid_input("repeats must have one entry for each axis of {}, got {}",
                        to_string(x.type()), to_string(repeats));
  }
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require_nonnegative(x.graph(), repeats[axis],
                        "repeats must not be negative, got " + to_string(repeats));
    shape[axis] *= repeats[axis];
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = floor_mod(i[axis], x.extent(axis));
    return i;
  });
}

Value narrow(Value x, int axis, const SymInt& start, const SymInt& count, const SymInt& step) {
  Shape shape = x.shape();
  shape[axis] = count;
  return view(x, shape, [&](Index i) {
    i[axis] = start + i[axis] * step;
    return i;
  });
}

Value select_index(Value x, int axis, const SymInt& index) {
  return squeeze(narrow(x, axis, index, 1), {axis});
}

Value reverse(Value x, int axis) {
  auto reverse_index = [&](Index i) {
    i[axis] = x.extent(axis) - 1 - i[axis];
    return i;
  };
  return create_invertible_view(x, x.shape(), reverse_index, reverse_index);
}

Value slice(Value x, int axis, const SymInt& start, const SymInt& end, SymInt step) {
  // No axis is this long, so a larger step selects the same single element.
  constexpr int64_t kMaxStep = int64_t{1} << 40U;
  step = clamp(step, -kMaxStep, kMaxStep);
  const SymInt forward = clamp(step, 0, 1);
  const SymInt high = x.extent(axis) - 1 + forward;
  const SymInt first = resolve_bound(start, x.extent(axis), 0, high);
  const SymInt stop = resolve_bound(end, x.extent(axis), forward - 1, high);
  SymInt count = count_steps(x.graph(), first, stop, step);
  // x[i:i + k] has at most k elements, which the clamped bounds no longer show.
  if (step == 1 && depends_on_data(start) && !end.is_constant() && (end - start).is_constant()) {
    count = min(count, max(end - start, 0));
  }
  return narrow(x, axis, first, count, step);
}

Values split(Value x, int axis, const std::vector<SymInt>& extents) {
  const std::string message = fmt::format("cannot split axis {} of {} into {}", axis,
                                          to_string(x.type()), to_string(extents));
  SymInt total = 0;
  for (const SymInt& extent : extents) {
    require_nonnegative(x.graph(), extent, message);
    total += extent;
  }
  require_equal(x.graph(), total, x.extent(axis), message);
  SymInt start = 0;
  return map(extents, [&](const SymInt& extent) {
    return narrow(x, axis, std::exchange(start, start + extent), extent);
  });
}

Value concat(const Values& parts, int axis) {
  Graph& graph = parts[0].graph();
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Value part : parts) {
    const std::string message =
        fmt::format("cannot concatenate {} and {} along axis {}", to_string(parts[0].type()),
                    to_string(part.type()), axis);
    if (part.rank() != parts[0].rank() || part.dtype() != parts[0].dtype()) {
      throw InvalidInput(message);
    }
    for (const int other : ir::get_complement_axes({axis}, part.rank())) {
      shape[other] = require_equal(graph, shape[other], part.extent(other), message);
    }
    shape[axis] += part.extent(axis);
  }
  Values nonempty;
  for (const Value part : parts) {
    Shape part_shape = shape;
    part_shape[axis] = part.extent(axis);
    if (part_shape[axis] != 0) nonempty.push_back(assume_shape(part, part_shape));
  }
  if (nonempty.size() <= 1) return nonempty.empty() ? assume_shape(parts[0], shape) : nonempty[0];
  return graph.add(ir::Concat{axis}, nonempty, {parts[0].dtype(), shape});
}

Value pad(Value x, const Shape& before, const Shape& after, Value fill) {
  if (fill.dtype() != x.dtype()) {
    throw_invalid_input("the pad value must have the dtype of the input {}, got {}",
                        to_string(x.type()), to_string(fill.type()));
  }
  const Shape shape = compute_padded_shape(x, before, after);
  const IndexMap source = IndexMap::from_function(shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] += -before[axis];
    return i;
  });
  return x.graph().add(ir::View{source}, {x, reshape(fill, {})}, {x.dtype(), shape});
}

Value pad(Value x, const Shape& before, const Shape& after, PadMode mode) {
  compute_padded_shape(x, before, after);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const SymInt front = max(before[axis], 0);
    const SymInt added = front + max(after[axis], 0);
    const SymInt retained = x.extent(axis) + before[axis] + after[axis] - added;
    require_nonnegative(
        x.graph(), retained - min(added, 1),
        fmt::format("axis {} of {} must not be empty for edge, reflect or wrap padding", axis,
                    to_string(x.type())));
    x = narrow(x, axis, front - before[axis], retained);
    if (added == 0) continue;
    Shape shape = x.shape();
    shape[axis] += added;
    const Value padded = view(x, shape, [&](Index i) {
      const SymInt source_index = i[axis] - front;
      if (mode == PadMode::kReflect) {
        const SymInt phase = floor_mod(source_index, max(2 * retained - 2, 1));
        i[axis] = min(phase, 2 * retained - 2 - phase);
      } else {
        i[axis] = mode == PadMode::kEdge ? clamp(source_index, 0, retained - 1)
                                         : floor_mod(source_index, retained);
      }
      return i;
    });
    // Only the padding needs that index arithmetic, which is per element on the last axis.
    const bool has_long_interior =
        axis == x.rank() - 1 && get_size_hint(retained) / 4 >= get_size_hint(added);
    x = has_long_interior ? concat({narrow(padded, axis, 0, front), x,
                                    narrow(padded, axis, front + retained, added - front)},
                                   axis)
                          : padded;
  }
  return x;
}

Value pad_to_shape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Shape after = shape;
  for (int axis = 0; axis < x.rank(); ++axis) after[axis] += -x.extent(axis);
  return pad(x, Shape(x.rank()), after, zeros(x.graph(), {x.dtype(), {}}));
}

Value extend_padding(Value x, const Shape& shape) {
  if (!x.node().is_padding()) return pad_to_shape(x, shape);
  return x.graph().add(
      ir::View{IndexMap::from_function(shape, std::cref(x.node().as<ir::View>()->source))},
      {x.get_operand(0), x.get_operand(1)}, {x.dtype(), shape});
}

Value depth_to_space(Value x, int64_t block, bool channels_outermost) {
  require_block_arguments(x, block);
  const Shape& in = x.shape();
  const SymInt channels = floor_div(in[1], SymInt(block) * block);
  const Value blocks =
      channels_outermost
          ? transpose(reshape(x, {in[0], channels, block, block, in[2], in[3]}), {0, 1, 4, 2, 5, 3})
          : transpose(reshape(x, {in[0], block, block, channels, in[2], in[3]}),
                      {0, 3, 4, 1, 5, 2});
  return reshape(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Value space_to_depth(Value x, int64_t block, bool channels_outermost) {
  require_block_arguments(x, block);
  const Shape& in = x.shape();
  const SymInt height = floor_div(in[2], block);
  const SymInt width = floor_div(in[3], block);
  const Value blocks = reshape(x, {in[0], in[1], height, block, width, block});
  return reshape(
      transpose(blocks, channels_outermost ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4}),
      {in[0], in[1] * block * block, height, width});
}

}  // namespace tensmith::ops
