#include "schedule/common/gpu_thread_mapping.h"

#include <bit>

#include "support/containers.h"

namespace tensmith::schedule::gpu {

int find_dividing_lane_count(const SymInt& extent, int max_lanes) {
  while (floor_mod(extent, max_lanes) != 0) max_lanes /= 2;
  return max_lanes;
}

int find_dividing_lane_count(const MergedAxes& axes, int max_lanes) {
  return axes.extents().empty() ? 1 : find_dividing_lane_count(axes.extents().back(), max_lanes);
}

int round_up_thread_count(int64_t count, int max_threads) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, max_threads))));
}

Value emit_less_unless_proven(loop::Builder& builder, const SymInt& a, const SymInt& b) {
  if (is_provably_less(a, b)) return {};
  return builder.compute(ir::ScalarOp::kLess,
                         {builder.emit_index_value(a), builder.emit_index_value(b)});
}

Value emit_masked_select(loop::Builder& builder, Value mask, Value value,
                         const ir::Scalar& otherwise) {
  if (!mask) return value;
  return builder.compute(ir::ScalarOp::kSelect, {mask, value, builder.literal(otherwise)});
}

ClampedIndex unravel_clamped(loop::Builder& builder, const SymInt& linear_index,
                             const Shape& extents) {
  const SymInt count = get_element_count(extents);
  ClampedIndex clamped{.in_bounds = emit_less_unless_proven(builder, linear_index, count)};
  clamped.point = unravel_index(
      clamped.in_bounds ? builder.bind_index(min(linear_index, count - 1), count) : linear_index,
      extents);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    clamped.point[axis] = builder.bind_index(clamped.point[axis], extents[axis]);
  }
  return clamped;
}

Index expand_vector_index(loop::Builder& builder, const MergedAxes& axes, Index point, int lanes,
                          const Index& index) {
  if (!point.empty()) point.back() = point.back() * lanes + builder.get_lane_index(lanes);
  return axes.expand_index(point, index);
}

void emit_thread_per_point(loop::Builder& builder, const Shape& extents,
                           const GpuTargetInfo& device, const PointBody& body) {
  // Smaller blocks let a small kernel occupy every multiprocessor.
  constexpr int kMinThreads = 64;
  const SymInt count = get_element_count(extents);
  const int thread_count =
      count.is_constant()
          ? round_up_thread_count(
                std::max<int64_t>(count.value() / device.multiprocessor_count, kMinThreads),
                kBlockThreads)
          : kBlockThreads;
  builder.emit_grid(
      ceil_div(count, thread_count), thread_count,
      [&](const SymInt& block, const SymInt& thread_index) {
        const SymInt linear_index = block * thread_count + thread_index;
        builder.emit_if_less(linear_index, count, [&] {
          body(unravel_clamped(builder, builder.bind_index(linear_index, count), extents).point);
        });
      });
}

void emit_thread_strided_loop(loop::Builder& builder, const SymInt& count,
                              const SymInt& thread_index, int thread_count,
                              const loop::Builder::LoopBody& body) {
  builder.emit_for(0, floor_div(count + (thread_count - 1) - thread_index, thread_count),
                   ceil_div(count, thread_count), [&](const SymInt& iteration) {
                     body(builder.bind_index(iteration * thread_count + thread_index, count));
                   });
}

}  // namespace tensmith::schedule::gpu
