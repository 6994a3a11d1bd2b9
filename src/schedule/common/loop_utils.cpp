#include "schedule/common/loop_utils.h"

#include <bit>

#include "support/containers.h"

namespace tensmith::schedule {
namespace {

void emit_inner_loops(loop::Builder& builder, const Shape& extents, const Index& point,
                      const PointBody& body) {
  if (point.size() == extents.size()) {
    body(point);
    return;
  }
  builder.emit_for(extents[point.size()], [&](const SymInt& i) {
    emit_inner_loops(builder, extents, concatenate(point, Index{i}), body);
  });
}

// A single element also uses a vector, since scalar reductions would sum in another order.
void emit_masked_vector(loop::Builder& builder, const SymInt& start, const SymInt& count,
                        int max_lanes, const VectorBody& body) {
  const int lanes = std::max(choose_lane_count(count, max_lanes), 2);
  body(start + builder.get_lane_index(lanes), {builder.emit_prefix_mask(count, lanes)});
}

}  // namespace

int choose_lane_count(const SymInt& extent, int max_lanes) {
  if (!extent.is_constant() || extent.value() >= max_lanes) return max_lanes;
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(extent.value())));
}

void emit_vector_step(loop::Builder& builder, const SymInt& step, const SymInt& extent, int lanes,
                      const VectorBody& body) {
  const SymInt full_vector_count = floor_div(extent, lanes);
  auto emit_full_vector = [&] { body(step * lanes + builder.get_lane_index(lanes), {}); };
  if (full_vector_count * lanes == extent) {
    emit_full_vector();
    return;
  }
  builder.emit_if_less(step, full_vector_count, emit_full_vector, [&] {
    body(full_vector_count * lanes + builder.get_lane_index(lanes),
         {builder.emit_prefix_mask(extent - full_vector_count * lanes, lanes)});
  });
}

void emit_peeled_vector_step(loop::Builder& builder, const SymInt& step, int64_t extent, int lanes,
                             bool is_padded, const VectorBody& body) {
  const int64_t first = is_padded ? 1 : 0;
  const int64_t last = (extent - first) / lanes;
  auto emit_remaining_steps = [&] {
    builder.emit_if_less(
        step, last,
        [&] {
          if (first < last)
            emit_masked_vector(builder,
                               (builder.bind_index(step - first, last - first) + first) * lanes,
                               lanes, lanes, body);
        },
        [&] { emit_masked_vector(builder, last * lanes, extent - last * lanes, lanes, body); });
  };
  builder.emit_if_less(
      step, first, [&] { emit_masked_vector(builder, 0, lanes, lanes, body); },
      emit_remaining_steps);
}

void emit_vectorized_loop(loop::Builder& builder, const SymInt& extent, int lanes, int registers,
                          const VectorBody& body) {
  const int step_lanes = lanes * registers;
  const SymInt full_vector_count = floor_div(extent, step_lanes);
  builder.emit_for(full_vector_count, [&](const SymInt& step) {
    body(step * step_lanes + builder.get_lane_index(step_lanes), {});
  });
  const SymInt remainder = extent - full_vector_count * step_lanes;
  if (registers == 1 || remainder.is_constant()) {
    builder.emit_if_less(0, remainder, [&] {
      emit_masked_vector(builder, full_vector_count * step_lanes, remainder, step_lanes, body);
    });
  } else {
    emit_vectorized_loop(builder, remainder, lanes, 1,
                         [&](const SymInt& index, const Masks& masks) {
                           body(full_vector_count * step_lanes + index, masks);
                         });
  }
}

void emit_loop_nest(loop::Builder& builder, const Shape& extents, const PointBody& body) {
  emit_inner_loops(builder, extents, {}, body);
}

void emit_parallel_nest(loop::Builder& builder, const Shape& extents, int64_t cycles_per_point,
                        const PointBody& body) {
  constexpr int64_t kCyclesPerTask = 1024;
  int64_t points = std::max<int64_t>(kCyclesPerTask / std::max<int64_t>(cycles_per_point, 1), 1);
  size_t inner = extents.size();
  for (; inner > 0; --inner) {
    const SymInt& extent = extents[inner - 1];
    if (!extent.is_constant() || extent.value() > points) break;
    points /= std::max<int64_t>(extent.value(), 1);
  }
  if (inner == 0) {
    builder.emit_parallel_for(1, [&](const SymInt&) { emit_loop_nest(builder, extents, body); });
    return;
  }
  Shape grid = subrange(extents, 0, inner);
  const SymInt split = grid.back();
  grid.back() = ceil_div(split, points);
  builder.emit_parallel_for(get_element_count(grid), [&](const SymInt& task) {
    Index point = unravel_index(task, grid);
    // Binding the coordinates preserves their ranges and keeps divisions out of addresses.
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      point[axis] = builder.bind_index(point[axis], grid[axis]);
    }
    const SymInt begin = point.back() * points;
    builder.emit_for(begin, min(begin + points, split), split, [&](const SymInt& i) {
      point.back() = i;
      emit_inner_loops(builder, extents, point, body);
    });
  });
}

MergedAxes::MergedAxes(const Index& variables, const Shape& extents, const ir::Axes& order,
                       const std::vector<SymInt>& expressions)
    : extents_(extents) {
  auto can_merge = [&](int outer, int inner) {
    return std::ranges::all_of(expressions, [&](const SymInt& expression) {
      const auto outer_stride = get_stride_along(expression, variables[outer]);
      const auto inner_stride = get_stride_along(expression, variables[inner]);
      return outer_stride && inner_stride && *outer_stride == *inner_stride * extents[inner];
    });
  };
  for (const int axis : order) {
    if (extents[axis] == 1) continue;
    if (axis_groups_.empty() || !can_merge(axis_groups_.back().back(), axis))
      axis_groups_.emplace_back();
    axis_groups_.back().push_back(axis);
  }
  merged_extents_ = map(axis_groups_, [&](const ir::Axes& axis_group) {
    return get_element_count(select_indices(extents, axis_group));
  });
}

Shape MergedAxes::get_trip_counts(int lanes) const {
  Shape steps = merged_extents_;
  if (!steps.empty()) steps.back() = ceil_div(steps.back(), lanes);
  return steps;
}

void MergedAxes::emit_at_point(loop::Builder& builder, Index point, int lanes, const Index& index,
                               const std::function<void(const Index&, const Masks&)>& body) const {
  if (point.empty()) {
    body(index, {});
    return;
  }
  const SymInt step = point.back();
  emit_vector_step(builder, step, merged_extents_.back(), lanes,
                   [&](const SymInt& last, const Masks& masks) {
                     point.back() = last;
                     body(expand_index(point, index), masks);
                   });
}

Index MergedAxes::expand_index(const Index& point, Index index) const {
  for (size_t i = 0; i < axis_groups_.size(); ++i) {
    const Index parts = unravel_index(point[i], select_indices(extents_, axis_groups_[i]));
    for (size_t j = 0; j < parts.size(); ++j) index[axis_groups_[i][j]] = parts[j];
  }
  return index;
}

std::optional<size_t> MergedAxes::find_loop_by_inner_axis(int axis) const {
  for (size_t i = 0; i < axis_groups_.size(); ++i) {
    if (axis_groups_[i].back() == axis) return i;
  }
  return std::nullopt;
}

}  // namespace tensmith::schedule
