// The schedule for groups without a contraction. Loops follow the root's layout and the innermost
// is vectorized. Reductions are vectorized across rows or along them, whichever loads contiguously.
#include <map>

#include "schedule/common/row_analysis.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using ir::ScalarOp;

class PointwiseReduceKernel {
 public:
  PointwiseReduceKernel(ElementEmitter& emitter, const CpuTargetInfo& machine)
      : emitter_(emitter),
        builder_(emitter.builder()),
        graph_(emitter.graph()),
        group_(emitter.group()),
        max_lanes_(machine.get_lane_count(ir::kFloat32)),
        rows_(emitter) {
    reorder_axes_for_reads();
    choose_cached_values();
    emitter.set_reduction_emitter([this](NodeId id, const Index& index, const Masks& masks) {
      return emit_reduction(id, index, masks);
    });
  }

  KernelCost emit() {
    const MergedAxes rows = rows_.merge_axes(rows_.outer_axes);
    if (const auto axis = find_transposed_axis(rows))
      return emit_transpose(emitter_, rows, *axis, max_lanes_);
    const bool across_rows = !rows_.has_contiguous_rows();
    row_lanes_ = across_rows ? choose_cross_row_lanes(rows.extents().back()) : 1;

    const SymInt per_row = rows_.get_row_length();
    const int64_t cost = compute_arithmetic_cost(graph_, group_) + std::ssize(group_.reads) + 2;
    const SymInt cycles_per_row = ceil_div(per_row * cost * ir::ceil_div(row_lanes_, max_lanes_),
                                           across_rows ? 2 : 2 * max_lanes_) +
                                  1;
    const Shape steps = rows.get_trip_counts(row_lanes_);
    Shape row_blocks = steps;
    if (!steps.empty() && !across_rows)
      row_block_size_ = choose_row_block_size(steps.back(), per_row);
    if (row_block_size_ > 1) row_blocks.back() = ceil_div(steps.back(), row_block_size_);
    emit_parallel_nest(builder_, row_blocks, get_size_hint(cycles_per_row) * row_block_size_,
                       [&](const Index& row_block) { emit_row_block(rows, row_block); });
    return {get_element_count(rows.extents()) * per_row * compute_arithmetic_cost(graph_, group_),
            get_element_count(steps) * cycles_per_row};
  }

 private:
  // If each output needs many loads, vectorizes the loads and scatters the stores.
  void reorder_axes_for_reads() {
    constexpr int64_t kMinReadsForScatter = 8;
    if (group_.row_axes || rows_.outer_axes.empty() ||
        get_size_hint(rows_.get_row_length()) < kMinReadsForScatter)
      return;
    const auto axis = std::ranges::find_if(rows_.outer_axes, [&](int candidate) {
      return is_read_contiguous(candidate) &&
             get_size_hint(group_.extents[candidate]) >= max_lanes_;
    });
    if (axis != rows_.outer_axes.end() && !is_read_contiguous(rows_.outer_axes.back()))
      std::rotate(axis, axis + 1, rows_.outer_axes.end());
  }

  bool is_read_contiguous(int axis) const {
    return get_stride_along(rows_.get_dominant_read_offset(group_.variables),
                            group_.variables[axis]) == 1;
  }

  int get_max_interleave_count() const {
    constexpr int kMaxLanes = 32;
    return std::min(4, kMaxLanes / max_lanes_);
  }

  // Long expressions exceed the out-of-order window, so several vectors are interleaved. Above
  // kMaxCost that only adds compile time, and AVX-512's exp needs no interleaving.
  int choose_interleave_count(int64_t cost) const {
    constexpr int64_t kMinCost = 12;
    constexpr int64_t kMaxCost = 80;
    constexpr int kLanesOfAvx512 = 16;
    return cost > kMinCost && cost < kMaxCost && max_lanes_ < kLanesOfAvx512
               ? get_max_interleave_count()
               : 1;
  }

  // In a reduction, interleaved vectors also share the address computation.
  int choose_cross_row_lanes(const SymInt& extent) const {
    if (!group_.row_axes && extent.is_constant() && is_read_contiguous(rows_.outer_axes.back())) {
      const int64_t cost = compute_arithmetic_cost(graph_, group_);
      int registers = group_.inner_variables.empty() ? choose_interleave_count(cost)
                                                     : get_max_interleave_count();
      while (registers > 1 && extent.value() < 2 * registers * max_lanes_) registers /= 2;
      if (registers > 1) return registers * max_lanes_;
    }
    return choose_lane_count(extent, max_lanes_);
  }

  // For a pointwise group, the loop along which the dominant input is contiguous, if it is not the
  // output's innermost loop.
  std::optional<size_t> find_transposed_axis(const MergedAxes& loops) const {
    const bool is_pointwise =
        group_.inner_variables.empty() && !group_.row_axes && group_.root_index == group_.variables;
    if (!is_pointwise || loops.extents().size() < 2 || graph_[group_.root].type.dtype.bits < 32)
      return std::nullopt;
    const SymInt offset = rows_.get_dominant_read_offset(group_.variables);
    const auto step = get_stride_along(offset, group_.variables[rows_.outer_axes.back()]);
    auto is_long = [&](const SymInt& extent) { return 2 * get_size_hint(extent) >= max_lanes_; };
    if (!step || *step == 0 || *step == 1 || !is_long(loops.extents().back())) return std::nullopt;
    for (const int axis : rows_.outer_axes) {
      const auto loop = loops.find_loop_by_inner_axis(axis);
      if (loop && get_stride_along(offset, group_.variables[axis]) == 1 &&
          is_long(loops.extents()[*loop]))
        return loop;
    }
    return std::nullopt;
  }

  // Caches a value in scratch memory if recomputing it costs more than a store and a load.
  void choose_cached_values() {
    constexpr int64_t kCacheCost = 6;
    constexpr int64_t kMaxCost = 1000;
    auto is_cached = [&](NodeId id) {
      return contains(cached_nodes_, id) ||
             std::ranges::count(group_.row_values, id, &ir::ElementRef::node) > 0;
    };
    for (const NodeId id : group_.members) {
      int64_t cost = get_node_cost(graph_[id]);
      for (const NodeId operand : graph_[id].operands)
        cost += is_cached(operand) ? 0 : costs_[operand];
      costs_[id] = std::min(cost, kMaxCost);
      if (contains(group_.multi_pass, id) && cost > kCacheCost) cached_nodes_.push_back(id);
    }
  }

  // Each pass over a short row depends on the previous pass. Running it over a block of rows hides
  // that latency.
  int64_t choose_row_block_size(const SymInt& rows, const SymInt& length) const {
    constexpr int64_t kMaxRows = 8;
    constexpr int64_t kElementsInCache = 3072;
    if (group_.row_values.empty()) return 1;
    const int64_t max_cached_rows = length.is_constant()
                                        ? kElementsInCache / std::max<int64_t>(length.value(), 1)
                                        : kMaxRows / 2;
    return std::clamp<int64_t>(std::min(max_cached_rows, get_size_hint(rows)), 1, kMaxRows);
  }

  using ElementBody = std::function<void(const Index&, const Masks&)>;
  using RowBody = std::function<void(const Index& row, const SymInt& slot, const Masks&)>;

  // Whether the vectorized axis can reach a window's padding.
  bool is_padded() const {
    return !group_.inner_variables.empty() &&
           std::ranges::any_of(group_.exposed_indices, [&](const SymInt& index) {
             return depends_on(index, group_.variables[rows_.outer_axes.back()]);
           });
  }

  void emit_at_row(const MergedAxes& rows, Index point, const ElementBody& body) {
    const Index zero_index(group_.variables.size());
    const bool peel_ends =
        row_lanes_ > 1 && !group_.row_axes && rows.extents().back().is_constant() &&
        rows.extents().back().value() > row_lanes_ && (row_lanes_ > max_lanes_ || is_padded());
    if (!peel_ends) {
      rows.emit_at_point(builder_, point, row_lanes_, zero_index, body);
      return;
    }
    emit_peeled_vector_step(builder_, SymInt(point.back()), rows.extents().back().value(),
                            row_lanes_, is_padded(), [&](const SymInt& at, const Masks& masks) {
                              point.back() = at;
                              body(rows.expand_index(point, zero_index), masks);
                            });
  }

  void emit_row_block(const MergedAxes& rows, const Index& row_block) {
    const SymInt first = row_block_size_ > 1 ? row_block.back() * row_block_size_ : 0;
    const SymInt row_count = row_block_size_ > 1 ? rows.extents().back() : 1;
    const SymInt count = floor_mod(row_count, row_block_size_) == 0
                             ? row_block_size_
                             : min(row_count - first, row_block_size_);
    std::vector<std::function<void(const SymInt& slot)>> reload_callbacks;  // For earlier passes.
    auto for_each_row = [&](const RowBody& body) {
      builder_.emit_for(0, count, row_block_size_, [&](const SymInt& slot) {
        Index point = row_block;
        if (row_block_size_ > 1) point.back() = builder_.bind_index(first + slot, row_count);
        emit_at_row(rows, point, [&](const Index& row, const Masks& masks) {
          for (const auto& reload : reload_callbacks) reload(slot);
          body(row, slot, masks);
          emitter_.clear_bindings();
        });
      });
    };
    auto get_slot_offset = [&](const SymInt& slot) {
      return slot * row_lanes_ + builder_.get_lane_index(row_lanes_);
    };
    const SymInt length = get_element_count(select_indices(group_.extents, rows_.inner_axes));
    const auto strides = ir::compute_contiguous_strides(group_.extents, rows_.inner_axes);

    for (const NodeId id : group_.members) {
      const auto value = std::ranges::find(group_.row_values, id, &ir::ElementRef::node);
      if (value != group_.row_values.end()) {
        const loop::BufferId row_value_buffer =
            builder_.add_scratch(graph_[id].type.dtype, row_block_size_ * row_lanes_);
        for_each_row([&](const Index& row, const SymInt& slot, const Masks& masks) {
          const Index index = ir::IndexMap{group_.variables, value->index}(row);
          builder_.store(row_value_buffer, get_slot_offset(slot),
                         emitter_.emit_element(id, index, masks));
        });
        reload_callbacks.emplace_back([&, id, row_value_buffer](const SymInt& slot) {
          emitter_.bind_value(id, builder_.load(row_value_buffer, get_slot_offset(slot)));
        });
      }
      if (contains(cached_nodes_, id) && row_lanes_ == 1) {
        const loop::BufferId copy =
            builder_.add_scratch(graph_[id].type.dtype, min(row_count, row_block_size_) * length);
        for_each_row([&](const Index& row, const SymInt& slot, const Masks& /*masks*/) {
          for_each_row_element(row, {}, id, [&](const Index& index, const Masks& masks) {
            builder_.store(copy, slot * length + compute_offset(index, strides),
                           emitter_.emit_element(id, index, masks), masks.tail);
          });
        });
        reload_callbacks.emplace_back([&, id, copy](const SymInt& slot) {
          emitter_.redirect_to_scratch(id, copy, strides, slot * length);
        });
      }
    }
    for_each_row([&](const Index& row, const SymInt& /*slot*/, const Masks& masks) {
      for_each_row_element(row, masks, group_.root, [&](const Index& index, const Masks& active) {
        const Index at = ir::IndexMap{group_.variables, group_.root_index}(index);
        emitter_.store_root(at, emitter_.emit_element(group_.root, at, active), active);
      });
    });
  }

  void for_each_row_element(const Index& row, const Masks& row_masks, NodeId computed,
                            const ElementBody& body) {
    const MergedAxes axes = rows_.merge_axes(rows_.inner_axes);
    if (row_lanes_ > 1 || axes.extents().empty()) {
      emit_loop_nest(builder_, axes.extents(),
                     [&](const Index& point) { body(axes.expand_index(point, row), row_masks); });
      return;
    }
    const Shape outer = subrange(axes.extents(), 0, axes.extents().size() - 1);
    emit_loop_nest(builder_, outer, [&](const Index& point) {
      emit_vectorized_loop(builder_, axes.extents().back(), max_lanes_,
                           choose_interleave_count(costs_.at(computed)),
                           [&](const SymInt& at, const Masks& masks) {
                             body(axes.expand_index(concatenate(point, Index{at}), row), masks);
                           });
    });
  }

  // Several registers of partial results hide the latency of the operation.
  int choose_reduction_lanes(const SymInt& extent) const {
    // A dynamic extent always has a masked tail, which only the widest instruction sets do cheaply.
    constexpr int kLanesWithMasks = 16;
    if (!extent.is_constant()) return max_lanes_ * (max_lanes_ >= kLanesWithMasks ? 2 : 1);
    for (const int registers : {4, 2}) {
      const int lanes = registers * max_lanes_;
      if (extent.value() % lanes == 0 ||
          extent.value() >= (max_lanes_ >= kLanesWithMasks ? 2 : 8) * lanes) {
        return lanes;
      }
    }
    return choose_lane_count(extent, max_lanes_);
  }

  Value emit_reduction(NodeId id, const Index& index, const Masks& row_masks) {
    const ir::Node& node = graph_[id];
    const ir::Reduce& attrs = *node.as<ir::Reduce>();
    const MergedAxes axes = rows_.merge_reduction_axes(id);
    int index_lanes = 1;
    for (const SymInt& at : index) index_lanes = std::max(index_lanes, builder_.get_lane_count(at));
    const bool along_lanes = index_lanes == 1 && !axes.extents().empty();
    const int lanes = along_lanes ? choose_reduction_lanes(axes.extents().back()) : 1;

    const Value identity =
        builder_.splat(builder_.literal(get_reduction_identity(attrs.op, node.type.dtype)),
                       std::max(lanes, index_lanes));
    const Value total = emit_blocked_accumulation(
        attrs.op, identity, axes.get_trip_counts(lanes), {},
        [&](const Index& point, loop::Local accumulator) {
          axes.emit_at_point(
              builder_, point, lanes, Index(attrs.axes.size()),
              [&](const Index& inner, const Masks& masks) {
                Value next = emitter_.emit_element(node.operands[0],
                                                   insert_at_axes(index, attrs.axes, inner),
                                                   along_lanes ? masks : row_masks);
                if (masks.tail)
                  next = builder_.compute(ScalarOp::kSelect, {masks.tail, next, identity});
                update_accumulator(attrs.op, accumulator, next);
              });
        });
    return along_lanes ? builder_.reduce_lanes(attrs.op, total) : total;
  }

  void update_accumulator(ScalarOp op, loop::Local accumulator, Value next) {
    builder_.write_local(accumulator,
                         builder_.compute(op, {builder_.read_local(accumulator), next}));
  }

  // Each loop, and each block of a long loop, has its own accumulator, so that the rounding error
  // of a sum does not grow with its length.
  Value emit_blocked_accumulation(ScalarOp op, Value identity, const Shape& steps,
                                  const Index& point,
                                  const std::function<void(const Index&, loop::Local)>& add_point) {
    constexpr int64_t kBlock = 256;
    constexpr int64_t kMaxUnrollCount = 9;
    const loop::Local total = builder_.create_local(identity);
    const Shape remaining = subrange(steps, point.size());
    if (is_static(remaining) && get_element_count(remaining).value() <= kMaxUnrollCount) {
      for (int64_t i = 0; i < get_element_count(remaining).value(); ++i) {
        add_point(concatenate(point, unravel_index(i, remaining)), total);
      }
      return builder_.read_local(total);
    }
    auto add_range = [&](const SymInt& begin, const SymInt& end, loop::Local accumulator) {
      builder_.emit_for(begin, end, remaining[0], [&](const SymInt& i) {
        const Index next = concatenate(point, Index{i});
        if (remaining.size() == 1) {
          add_point(next, accumulator);
        } else {
          update_accumulator(op, accumulator,
                             emit_blocked_accumulation(op, identity, steps, next, add_point));
        }
      });
    };
    if (op != ScalarOp::kAdd || !identity.type.dtype.is_float() ||
        is_provably_less(remaining[0], 2 * kBlock)) {
      add_range(0, remaining[0], total);
    } else {
      builder_.emit_for(ceil_div(remaining[0], kBlock), [&](const SymInt& block) {
        const loop::Local partial = builder_.create_local(identity);
        add_range(block * kBlock, min((block + 1) * kBlock, remaining[0]), partial);
        update_accumulator(op, total, builder_.read_local(partial));
      });
    }
    return builder_.read_local(total);
  }

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const ir::Graph& graph_;
  const ir::FusionGroup& group_;
  int max_lanes_;
  RowAnalysis rows_;
  std::vector<NodeId> cached_nodes_;
  std::map<NodeId, int64_t> costs_;  // Per element, given materialized and cached values.
  int row_lanes_ = 1;
  int64_t row_block_size_ = 1;
};

}  // namespace

KernelCost emit_pointwise_reduce(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  return PointwiseReduceKernel(emitter, machine).emit();
}

}  // namespace tensmith::schedule::cpu
