// Maps indices to GPU threads. Vector widths divide their axes, so there are no partial vectors. An
// out-of-range thread is clamped to the last index and stores nothing, so that it reaches every
// barrier.
#pragma once

#include "schedule/common/loop_utils.h"
#include "target/gpu_target_info.h"

namespace tensmith::schedule::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kVectorBytes = 16;
inline constexpr int kLanes = 4;

// The largest lane count up to `max_lanes` that provably divides `extent`.
int find_dividing_lane_count(const SymInt& extent, int max_lanes);
// Uses the extent of the innermost loop.
int find_dividing_lane_count(const MergedAxes& axes, int max_lanes);
// Rounds `count`, clamped to [1, max_threads], up to a power of two.
int round_up_thread_count(int64_t count, int max_threads);

// Returns an empty Value if a < b is provable.
Value emit_less_unless_proven(loop::Builder& builder, const SymInt& a, const SymInt& b);
// `value` where `mask` is set or empty, and `otherwise` elsewhere.
Value emit_masked_select(loop::Builder& builder, Value mask, Value value,
                         const ir::Scalar& otherwise);

struct ClampedIndex {
  Index point;      // Bound to variables with known ranges.
  Value in_bounds;  // Empty if provably true.
};

// Unravels the row-major `linear_index`, clamped to the last point of `extents`.
ClampedIndex unravel_clamped(loop::Builder& builder, const SymInt& linear_index,
                             const Shape& extents);
// `index` with its loop axes set from a point of axes.get_trip_counts(lanes).
Index expand_vector_index(loop::Builder& builder, const MergedAxes& axes, Index point, int lanes,
                          const Index& index);

// Emits the entire grid, with one thread for each point of `extents`.
void emit_thread_per_point(loop::Builder& builder, const Shape& extents,
                           const GpuTargetInfo& device, const PointBody& body);
// Emits for (i = thread_index; i < count; i += thread_count).
void emit_thread_strided_loop(loop::Builder& builder, const SymInt& count,
                              const SymInt& thread_index, int thread_count,
                              const loop::Builder::LoopBody& body);

}  // namespace tensmith::schedule::gpu
