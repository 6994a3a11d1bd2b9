// Emits a nest's loops one at a time, with guards for the out-of-bounds iterations that loop
// splitting adds.
#pragma once

#include "ir/graph/loop_nest.h"
#include "schedule/common/element_emitter.h"

namespace tensmith::schedule {

class LoopNestEmitter {
 public:
  // The state inside a subset of the loops.
  struct NestState {
    Index steps;  // By loop; 0 for loops not yet entered.
    std::vector<bool> is_entered;
    std::vector<ir::LoopOrder::BoundsGuard> limits;  // The bounds not yet enforced.
    bool is_boundary_tile = false;
  };
  using Body = std::function<void(const NestState&)>;
  using PointBody = std::function<void(const Index& point, const Masks& masks, int lanes)>;

  LoopNestEmitter(loop::Builder& builder, const ir::LoopOrder& order);

  // In execution order. A loop's depth is its index here.
  const std::vector<ir::NestLoop>& loops() const { return loops_; }
  Shape get_extents(ir::NestLoop::Kind kind) const;
  // Whether the loop needs no induction variable at run time.
  bool is_expanded(size_t depth) const;
  // The lane count of the vector loop, which is at least its extent.
  int lanes() const { return lanes_; }
  SymInt evaluate_index(const SymInt& expression, const NestState& state) const;

  // Returns the state inside the parallel loops. Threads beyond the bound loops are masked.
  NestState enter_parallel_loops(const SymInt& task, const SymInt& thread);
  // Emits the loop at `depth` around `body`. `may_end_early` clips its trip count to the bounds.
  void emit_loop(size_t depth, NestState state, const Body& body, bool may_end_early = true);
  // If only expanded loops can exceed a bound, emits `body` twice: unguarded for full tiles, and
  // guarded for boundary tiles.
  void split_boundary_tiles(NestState state, const Body& body);
  // Emits `body`, guarded by the bounds that depend only on entered loops.
  void emit_guarded_point(const NestState& state, const PointBody& body);

 private:
  // The loops that `limit` depends on and that are not yet entered.
  std::vector<size_t> find_pending_loops(const ir::LoopOrder::BoundsGuard& limit,
                                         const NestState& state) const;
  // The loop's trip count within `limit`, with its own and all inner indices starting at 0.
  SymInt compute_trip_count(const ir::LoopOrder::BoundsGuard& limit, size_t depth,
                            NestState state) const;

  loop::Builder& builder_;
  const ir::LoopOrder& order_;
  const std::vector<ir::NestLoop> loops_;
  const Index variables_;
  int lanes_ = 1;
  Index distributed_indices_;  // By loop: derived from the task, thread or lane index.
};

}  // namespace tensmith::schedule
