// Each output element has a loop-carried value in its reduction or scan. These accumulators are
// held in registers across the innermost carrying loops, and in scratch memory across outer ones.
#include "schedule/user/nest_kernel.h"

#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/user/body_emitter.h"
#include "schedule/user/loop_nest_emitter.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::schedule {
namespace {

using ir::NestLoop;
using ir::ScalarOp;
using Kind = NestLoop::Kind;
using Role = NestLoop::Role;
using NestState = LoopNestEmitter::NestState;

class NestKernel {
 public:
  NestKernel(ElementEmitter& emitter, const TargetInfo& target)
      : emitter_(emitter),
        builder_(emitter.builder()),
        target_(target),
        node_(emitter.graph()[emitter.group().epilogue[0].node]),
        nest_(*node_.as<ir::Nest>()->loop_nest),
        dtype_(nest_.body[nest_.get_carried_node()].type.dtype),
        order_(nest_.has_explicit_schedule ? nest_.order
                                           : create_scan_schedule(nest_.order, target)),
        loop_emitter_(builder_, order_),
        loops_(loop_emitter_.loops()) {
    first_carrying_depth_ = std::ranges::find_if(loops_, is_carrying_loop) - loops_.begin();
    tile_depth_ = first_carrying_depth_;
    for (size_t depth = first_carrying_depth_; depth < loops_.size(); ++depth) {
      if (!is_carrying_loop(loops_[depth]) && !loop_emitter_.is_expanded(depth))
        tile_depth_ = depth + 1;
      if (!is_carrying_loop(loops_[depth])) continue;
      reduce_across_lanes_ |= loops_[depth].kind == Kind::kVector;
      if (loops_[depth].kind == Kind::kThreads)
        reduction_thread_count_ = loops_[depth].extent.value();
    }
  }

  KernelCost emit() {
    const auto* device = std::get_if<gpu::GpuTargetInfo>(&target_);
    const SymInt tasks = get_element_count(loop_emitter_.get_extents(Kind::kParallel));
    const SymInt bound = get_element_count(loop_emitter_.get_extents(Kind::kThreads));
    // The block size is rounded up to full warps. Surplus threads only fill caches.
    const int threads =
        device == nullptr ? 1 : ceil_div(bound, gpu::kWarpSize).value() * gpu::kWarpSize;
    auto emit_task = [&](const SymInt& task, const SymInt& thread) {
      thread_ = thread;
      body_.emplace(emitter_, node_, target_, threads, thread);
      if (tile_depth_ > first_carrying_depth_)
        scratch_ = builder_.add_scratch(
            dtype_, get_element_count(find_element_loops(first_carrying_depth_, {}).second));
      fill_caches(loop_emitter_.get_extents(Kind::kParallel).size(), 0,
                  loop_emitter_.enter_parallel_loops(task, thread));
    };
    if (device == nullptr) {
      builder_.emit_parallel_for(tasks, [&](const SymInt& task) { emit_task(task, 0); });
    } else if (threads <= device->max_threads_per_block) {
      builder_.emit_grid(tasks, threads, emit_task);
    } else {
      throw_invalid_input(
          "{}: the loops bound to threads need {} threads, but the limit per block is {}",
          node_.source_node, bound.value(), device->max_threads_per_block);
    }
    SymInt operations = get_element_count(node_.shape());
    for (NodeId id = 0; id < nest_.body.size(); ++id) {
      const ir::Node& node = nest_.body[id];
      if (node.is<ir::Elementwise>() || node.is<ir::Gather>() ||
          id == nest_.get_terms_or_initial_node())
        operations += get_element_count(node.shape());
    }
    return {operations, ceil_div(operations, loop_emitter_.lanes())};
  }

 private:
  using ElementBody = std::function<void(const NestState&, const Index& element, const Masks&)>;

  static bool is_carrying_loop(const NestLoop& loop) { return loop.role != Role::kSpatial; }
  bool has_carried_value() const { return first_carrying_depth_ < loops_.size(); }

  // Before the loop at `depth`, emits in order: cache fills, the boundary branch, scratch
  // accumulators and register accumulators.
  void fill_caches(size_t depth, size_t cache, const NestState& state) {
    if (cache == nest_.caches.size()) {
      emit_boundary_branch(depth, state);
    } else if (std::cmp_not_equal(nest_.caches[cache].depth, depth)) {
      fill_caches(depth, cache + 1, state);
    } else {
      auto evaluate_at_state = [&](const SymInt& expression) {
        return loop_emitter_.evaluate_index(expression, state);
      };
      body_->emit_cache_scope(cache, map(nest_.caches[cache].start, evaluate_at_state),
                              [&] { fill_caches(depth, cache + 1, state); });
    }
  }

  void emit_boundary_branch(size_t depth, const NestState& state) {
    // The branch must be uniform across lanes and threads.
    if ((depth > 0 && loops_[depth - 1].is_vector_or_thread()) || has_barriers_inside(depth)) {
      emit_scratch_accumulators(depth, state);
    } else {
      loop_emitter_.split_boundary_tiles(state, [&](const NestState& branch_state) {
        emit_scratch_accumulators(depth, branch_state);
      });
    }
  }

  // Control flow around a barrier must be uniform, and PoCL needs it to be simple.
  bool has_barriers_inside(size_t depth) const {
    auto is_inside = [&](const ir::NestCache& cache) {
      return std::cmp_greater(cache.depth, depth);
    };
    return (builder_.is_gpu_kernel() && std::ranges::any_of(nest_.caches, is_inside)) ||
           (reduction_thread_count_ > 1 && depth <= tile_depth_);
  }

  void emit_scratch_accumulators(size_t depth, const NestState& state) {
    if (!scratch_ || depth != first_carrying_depth_) {
      emit_register_accumulators(depth, state);
      return;
    }
    for_each_element(depth, state,
                     [&](const NestState& element_state, const Index& element, const Masks& masks) {
                       builder_.store(*scratch_, get_scratch_offset(element_state),
                                      emit_initial_value(element, masks), masks.tail);
                     });
    emit_register_accumulators(depth, state);
    if (!nest_.reduction) return;
    for_each_element(depth, state,
                     [&](const NestState& element_state, const Index& element, const Masks& masks) {
                       store_result(
                           element,
                           builder_.load(*scratch_, get_scratch_offset(element_state), masks.tail),
                           masks);
                     });
  }

  void emit_register_accumulators(size_t depth, const NestState& state) {
    if (!has_carried_value() || depth != tile_depth_) {
      emit_loop(depth, state);
      return;
    }
    const ir::Scalar initial =
        nest_.reduction ? get_reduction_identity(*nest_.reduction, dtype_) : ir::Scalar{dtype_};
    accumulators_.resize(
        get_element_count(find_element_loops(depth, Kind::kUnrolled).second).value());
    for (loop::Local& local : accumulators_)
      local =
          builder_.create_local(builder_.splat(builder_.literal(initial), loop_emitter_.lanes()));
    if (!nest_.reduction) resume_scan(state);
    emit_loop(depth, state);
    if (nest_.reduction) {
      flush_accumulators(state);
      // PoCL miscompiles threads that diverge at the end of a loop with barriers.
      if (reduction_thread_count_ > 1) builder_.barrier();
    } else if (scratch_) {
      for_each_element(
          depth, state,
          [&](const NestState& element_state, const Index& /*element*/, const Masks& masks) {
            builder_.store(*scratch_, get_scratch_offset(element_state),
                           builder_.read_local(get_accumulator(element_state)), masks.tail);
          });
    }
  }

  void emit_loop(size_t depth, const NestState& state) {
    if (depth < loops_.size()) {
      loop_emitter_.emit_loop(
          depth, state, [&](const NestState& inside) { fill_caches(depth + 1, 0, inside); },
          !has_barriers_inside(depth));
      return;
    }
    loop_emitter_.emit_guarded_point(state, [&](const Index& point, const Masks& masks, int lanes) {
      body_->emit_vector_scope(lanes, masks, [&] { emit_iteration(state, point, masks); });
    });
  }

  void emit_iteration(const NestState& state, const Index& point, const Masks& masks) {
    if (!has_carried_value()) {
      store_result(point, {}, masks);
      return;
    }
    const loop::Local carried = get_accumulator(state);
    const Value old = builder_.read_local(carried);
    if (!nest_.reduction) {
      builder_.write_local(carried, store_result(point, old, masks));
      return;
    }
    const Value next = accumulate_term(old, point, masks);
    builder_.write_local(carried, reduce_across_lanes_ && masks.tail
                                      ? builder_.compute(ScalarOp::kSelect, {masks.tail, next, old})
                                      : next);
  }

  Value accumulate_term(Value total, const Index& point, const Masks& masks) {
    const ir::Node& term = nest_.body[nest_.get_terms_or_initial_node()];
    auto emit_operand = [&](NodeId id) { return body_->emit_element(id, point, masks); };
    if (nest_.reduction == ScalarOp::kAdd && term.is(ScalarOp::kMul) && dtype_.is_float())
      return builder_.compute(ScalarOp::kMulAdd, {emit_operand(term.operands[0]),
                                                  emit_operand(term.operands[1]), total});
    return builder_.compute(*nest_.reduction,
                            {total, emit_operand(nest_.get_terms_or_initial_node())});
  }

  // Stores an output element and returns its value before the epilogue.
  Value store_result(const Index& element, Value carried, const Masks& masks) {
    if (carried) body_->set_carried_value(carried);
    const Value value = body_->emit_element(nest_.get_result_node(), element, masks);
    emitter_.emit_epilogue(element, value, masks);
    return value;
  }

  Value emit_initial_value(const Index& element, const Masks& masks) {
    return nest_.reduction ? builder_.literal(get_reduction_identity(*nest_.reduction, dtype_))
                           : body_->emit_element(nest_.get_terms_or_initial_node(), element, masks);
  }

  void resume_scan(const NestState& state) {
    for_each_element(
        tile_depth_, state,
        [&](const NestState& element_state, const Index& element, const Masks& masks) {
          builder_.write_local(
              get_accumulator(element_state),
              scratch_ ? builder_.load(*scratch_, get_scratch_offset(element_state), masks.tail)
                       : emit_initial_value(element, masks));
        });
  }

  void flush_accumulators(const NestState& state) {
    const ScalarOp op = *nest_.reduction;
    for (loop::Local& local : accumulators_) {
      if (reduce_across_lanes_)
        local = builder_.create_local(builder_.reduce_lanes(op, builder_.read_local(local)));
      if (reduction_thread_count_ > 1)
        builder_.write_local(local, builder_.reduce_threads(op, builder_.read_local(local),
                                                            reduction_thread_count_));
    }
    for_each_element(tile_depth_, state,
                     [&](const NestState& element_state, const Index& element, const Masks& masks) {
                       const Value total = builder_.read_local(get_accumulator(element_state));
                       if (!scratch_) {
                         store_result(element, total, masks);
                         return;
                       }
                       const Value before =
                           builder_.load(*scratch_, get_scratch_offset(element_state), masks.tail);
                       builder_.store(*scratch_, get_scratch_offset(element_state),
                                      builder_.compute(op, {before, total}), masks.tail);
                     });
  }

  // Emits the element loops from `depth` inward. After a cross-thread reduction, only the first
  // thread runs `body`.
  void for_each_element(size_t depth, NestState state, const ElementBody& body) {
    while (depth < loops_.size() && is_carrying_loop(loops_[depth])) ++depth;
    if (depth < loops_.size()) {
      loop_emitter_.emit_loop(depth, state, [&](const NestState& inside) {
        for_each_element(depth + 1, inside, body);
      });
      return;
    }
    state.limits.push_back({floor_mod(thread_, reduction_thread_count_), 1});
    loop_emitter_.emit_guarded_point(state, [&](const Index& point, const Masks& masks, int lanes) {
      body_->emit_vector_scope(lanes, masks,
                               [&] { body(state, subrange(point, 0, node_.rank()), masks); });
    });
  }

  // The depths and extents of the element loops from `depth` inward, filtered by `kind`.
  std::pair<ir::Axes, Shape> find_element_loops(size_t depth, std::optional<Kind> kind) const {
    std::pair<ir::Axes, Shape> element_loops;
    for (; depth < loops_.size(); ++depth) {
      const NestLoop& loop = loops_[depth];
      if (is_carrying_loop(loop) || loop.kind != kind.value_or(loop.kind)) continue;
      element_loops.first.push_back(static_cast<int>(depth));
      element_loops.second.push_back(loop.kind == Kind::kVector ? loop_emitter_.lanes()
                                                                : loop.extent);
    }
    return element_loops;
  }

  SymInt get_scratch_offset(const NestState& state) const {
    const auto [depths, extents] = find_element_loops(first_carrying_depth_, {});
    return ravel_index(select_indices(state.steps, depths), extents);
  }

  loop::Local get_accumulator(const NestState& state) const {
    const auto [depths, extents] = find_element_loops(tile_depth_, Kind::kUnrolled);
    return accumulators_[ravel_index(select_indices(state.steps, depths), extents).value()];
  }

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const TargetInfo& target_;
  const ir::Node& node_;
  const ir::LoopNest& nest_;
  const ir::DType dtype_;  // Of the carried values.
  const ir::LoopOrder order_;
  LoopNestEmitter loop_emitter_;
  const std::vector<NestLoop>& loops_;
  size_t first_carrying_depth_;  // The outermost reduction or scan loop.
  size_t tile_depth_;            // From this depth inward, accumulators are in registers.
  bool reduce_across_lanes_ = false;
  int reduction_thread_count_ = 1;

  SymInt thread_;
  std::optional<BodyEmitter> body_;
  std::optional<loop::BufferId> scratch_;
  std::vector<loop::Local> accumulators_;
};

}  // namespace

bool is_nest(const ir::Graph& graph, const ir::FusionGroup& group) {
  return !group.epilogue.empty() && graph[group.epilogue[0].node].is<ir::Nest>();
}

KernelCost emit_nest(ElementEmitter& emitter, const TargetInfo& target) {
  return NestKernel(emitter, target).emit();
}

}  // namespace tensmith::schedule
