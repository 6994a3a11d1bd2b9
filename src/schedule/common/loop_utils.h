// Loop structures that the kernel generators share.
#pragma once

#include "schedule/common/element_emitter.h"

namespace tensmith::schedule {

using VectorBody = std::function<void(const SymInt& index, const Masks& masks)>;
using PointBody = std::function<void(const Index& point)>;

// The smallest power-of-two lane count that covers `extent`, at most `max_lanes`.
int choose_lane_count(const SymInt& extent, int max_lanes);

// Emits `body` for vector `step` of an axis: once for full vectors, and once masked if the last
// vector may be partial.
void emit_vector_step(loop::Builder& builder, const SymInt& step, const SymInt& extent, int lanes,
                      const VectorBody& body);

// Like emit_vector_step, but the remainder uses a narrower vector. With `is_padded`, the first and
// last vectors are peeled, so that the others need no bounds checks.
void emit_peeled_vector_step(loop::Builder& builder, const SymInt& step, int64_t extent, int lanes,
                             bool is_padded, const VectorBody& body);

// Loops over an axis, `registers` vectors of `lanes` per iteration, then over the remainder.
void emit_vectorized_loop(loop::Builder& builder, const SymInt& extent, int lanes, int registers,
                          const VectorBody& body);

// Nested loops, the first outermost.
void emit_loop_nest(loop::Builder& builder, const Shape& extents, const PointBody& body);

// The kernel's parallel loop over `extents`. The grain size amortizes the per-task index
// computation.
void emit_parallel_nest(loop::Builder& builder, const Shape& extents, int64_t cycles_per_point,
                        const PointBody& body);

// Axes in loop order. Adjacent axes are merged if all expressions are contiguous across them.
class MergedAxes {
 public:
  // `order` lists the axes to loop over. `expressions` holds every offset and index in use.
  MergedAxes(const Index& variables, const Shape& extents, const ir::Axes& order,
             const std::vector<SymInt>& expressions);

  const Shape& extents() const { return merged_extents_; }
  // The trip counts when the innermost loop is vectorized by `lanes`.
  Shape get_trip_counts(int lanes) const;
  // `index` with its looped axes taken from a point of extents().
  Index expand_index(const Index& point, Index index) const;
  // The loop whose innermost axis is `axis`, if there is one.
  std::optional<size_t> find_loop_by_inner_axis(int axis) const;
  // Emits `body` at one point of get_trip_counts(lanes), with the loop axes of `index` set.
  void emit_at_point(loop::Builder& builder, Index point, int lanes, const Index& index,
                     const std::function<void(const Index&, const Masks&)>& body) const;

 private:
  Shape extents_;
  std::vector<ir::Axes> axis_groups_;
  Shape merged_extents_;
};

}  // namespace tensmith::schedule
