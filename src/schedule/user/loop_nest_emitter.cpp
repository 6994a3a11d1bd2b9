#include "schedule/user/loop_nest_emitter.h"

#include <bit>

#include "support/containers.h"

namespace tensmith::schedule {

using Limit = ir::LoopOrder::BoundsGuard;
using enum ir::NestLoop::Kind;

LoopNestEmitter::LoopNestEmitter(loop::Builder& builder, const ir::LoopOrder& order)
    : builder_(builder),
      order_(order),
      loops_(order.get_execution_order()),
      variables_(map(loops_, std::mem_fn(&ir::NestLoop::variable))),
      lanes_(static_cast<int>(
          std::bit_ceil<uint64_t>(get_element_count(get_extents(kVector)).value()))),
      distributed_indices_(loops_.size()) {}

Shape LoopNestEmitter::get_extents(ir::NestLoop::Kind kind) const {
  Shape extents;
  for (const ir::NestLoop& loop : loops_) {
    if (loop.kind == kind) extents.push_back(loop.extent);
  }
  return extents;
}

bool LoopNestEmitter::is_expanded(size_t depth) const {
  return loops_[depth].kind != kSerial || loops_[depth].extent == 1;
}

SymInt LoopNestEmitter::evaluate_index(const SymInt& expression, const NestState& state) const {
  return substitute(expression, variables_, state.steps);
}

LoopNestEmitter::NestState LoopNestEmitter::enter_parallel_loops(const SymInt& task,
                                                                 const SymInt& thread) {
  const SymInt threads = get_element_count(get_extents(kThreads));
  for (const auto& [kind, number] :
       {std::pair(kParallel, task), std::pair(kThreads, min(thread, threads - 1))}) {
    const Index point = unravel_index(number, get_extents(kind));
    for (size_t depth = 0, next = 0; depth < loops_.size(); ++depth) {
      if (loops_[depth].kind == kind)
        distributed_indices_[depth] = builder_.bind_index(point[next++], loops_[depth].extent);
    }
  }
  NestState state{Index(loops_.size()), std::vector<bool>(loops_.size()), order_.guards()};
  state.limits.push_back({thread, threads});
  for (size_t depth = 0; depth < loops_.size(); ++depth) {
    if (loops_[depth].kind == kVector)
      distributed_indices_[depth] = builder_.get_lane_index(lanes_);
    if (loops_[depth].kind != kParallel) continue;
    state.steps[depth] = distributed_indices_[depth];
    state.is_entered[depth] = true;
  }
  return state;
}

std::vector<size_t> LoopNestEmitter::find_pending_loops(const Limit& limit,
                                                        const NestState& state) const {
  std::vector<size_t> depths;
  for (size_t depth = 0; depth < loops_.size(); ++depth) {
    if (!state.is_entered[depth] && depends_on(limit.index, variables_[depth]))
      depths.push_back(depth);
  }
  return depths;
}

SymInt LoopNestEmitter::compute_trip_count(const Limit& limit, size_t depth,
                                           NestState state) const {
  state.steps[depth] = 0;
  return ceil_div(limit.extent - evaluate_index(limit.index, state),
                  *get_stride_along(limit.index, variables_[depth]));
}

void LoopNestEmitter::emit_loop(size_t depth, NestState state, const Body& body,
                                bool may_end_early) {
  const ir::NestLoop& loop = loops_[depth];
  state.is_entered[depth] = true;
  auto emit_iteration = [&](const SymInt& step) {
    state.steps[depth] = step;
    body(state);
  };
  if (loop.is_vector_or_thread()) {
    emit_iteration(distributed_indices_[depth]);
  } else if (is_expanded(depth)) {
    for (int64_t step = 0; step < loop.extent.value(); ++step) emit_iteration(step);
  } else {
    SymInt end = loop.extent;
    std::vector<Limit> remaining;
    for (const Limit& limit : state.limits) {
      const bool bounds_loop = may_end_early && depends_on(limit.index, loop.variable);
      if (bounds_loop) end = min(end, compute_trip_count(limit, depth, state));
      if (!bounds_loop || !find_pending_loops(limit, state).empty()) remaining.push_back(limit);
    }
    state.limits = std::move(remaining);
    builder_.emit_for(0, end, loop.extent, emit_iteration);
  }
}

void LoopNestEmitter::split_boundary_tiles(NestState state, const Body& body) {
  std::vector<Limit> full_tile_limits;
  std::vector<Limit> boundary_limits;
  Value is_full_tile;
  for (const Limit& limit : state.limits) {
    const auto inner = find_pending_loops(limit, state);
    NestState last = state;
    for (const size_t depth : inner) last.steps[depth] = loops_[depth].extent - 1;
    const SymInt highest = evaluate_index(limit.index, last);
    if (is_provably_less(highest, limit.extent)) continue;
    boundary_limits.push_back(limit);
    if (state.is_boundary_tile || is_provably_nonnegative(highest - limit.extent) ||
        !std::ranges::all_of(inner, [&](size_t depth) { return is_expanded(depth); })) {
      full_tile_limits.push_back(limit);
    } else {
      is_full_tile =
          builder_.combine_masks(is_full_tile, builder_.emit_bounds_mask(highest, limit.extent));
    }
  }
  builder_.emit_if(
      is_full_tile,
      [&] { body({state.steps, state.is_entered, full_tile_limits, state.is_boundary_tile}); },
      [&] { body({state.steps, state.is_entered, boundary_limits, true}); });
}

void LoopNestEmitter::emit_guarded_point(const NestState& state, const PointBody& body) {
  const bool is_vector =
      !loops_.empty() && loops_.back().kind == kVector && state.is_entered.back();
  SymInt active_lanes = is_vector ? loops_.back().extent : 1;
  Index must_be_positive;
  for (const Limit& limit : state.limits) {
    if (!find_pending_loops(limit, state).empty()) continue;
    if (is_vector && depends_on(limit.index, variables_.back())) {
      active_lanes = min(active_lanes, compute_trip_count(limit, loops_.size() - 1, state));
    } else {
      must_be_positive.push_back(limit.extent - evaluate_index(limit.index, state));
    }
  }
  must_be_positive.push_back(active_lanes);
  Value in_bounds;
  for (const SymInt& value : must_be_positive) {
    if (is_provably_less(value, 1)) return;
    if (is_provably_less(0, value)) continue;
    in_bounds = builder_.combine_masks(
        in_bounds, builder_.compute(ir::ScalarOp::kLess, {builder_.emit_index_value(0),
                                                          builder_.emit_index_value(value)}));
  }
  const int lanes = is_vector ? lanes_ : 1;
  builder_.emit_if(in_bounds, [&] {
    body(
        map(order_.axis_indices(), [&](const SymInt& axis) { return evaluate_index(axis, state); }),
        {lanes > 1 ? builder_.emit_prefix_mask(active_lanes, lanes) : Value()}, lanes);
  });
}

}  // namespace tensmith::schedule
