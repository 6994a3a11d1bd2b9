// The schedule for groups without a contraction. Each row (or each output element, if there are no
// rows) is assigned to a thread group, which computes its reductions cooperatively. Adjacent
// threads belong to one group or to adjacent rows, whichever coalesces loads.
#include <map>
#include <utility>

#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/common/kernel_cost.h"
#include "schedule/common/row_analysis.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

using ir::ScalarOp;

// A row of up to this many iterations is unrolled and stays in registers between passes.
constexpr int64_t kMaxUnrollCount = 9;

class PointwiseReduceKernel {
 public:
  PointwiseReduceKernel(ElementEmitter& emitter, const GpuTargetInfo& device)
      : emitter_(emitter),
        builder_(emitter.builder()),
        graph_(emitter.graph()),
        group_(emitter.group()),
        device_(device),
        rows_(emitter),
        max_lanes_(std::ssize(group_.members) > kMaxVectorizedNodes ? 1 : kLanes),
        is_group_contiguous_(rows_.has_contiguous_rows()) {
    emitter.set_reduction_emitter([this](NodeId id, const Index& index, const Masks& masks) {
      return emit_reduction(id, index, masks);
    });
  }

  SymInt emit() {
    const MergedAxes rows = rows_.merge_axes(rows_.outer_axes);
    const SymInt row_count = get_element_count(rows.extents());
    const SymInt length = rows_.get_row_length();
    group_size_ = is_group_contiguous_
                      ? choose_contiguous_group_size(get_size_hint(row_count), length)
                      : choose_strided_group_size(get_size_hint(row_count), get_size_hint(length));
    const Index zero_index(group_.variables.size());
    if (group_size_ == 1) {
      const bool has_full_occupancy =
          length == 1 ||
          get_size_hint(row_count) >= max_lanes_ * device_.get_full_occupancy_thread_count();
      const int lanes = !is_group_contiguous_ && has_full_occupancy
                            ? find_dividing_lane_count(rows, max_lanes_)
                            : 1;
      emit_thread_per_point(
          builder_, rows.get_trip_counts(lanes), device_, [&](const Index& point) {
            emit_row(expand_vector_index(builder_, rows, point, lanes, zero_index), {});
          });
    } else {
      // The block size is a multiple of the warp size.
      const int64_t min_group_count =
          row_count.is_constant() ? std::max<int64_t>(row_count.value(), kWarpSize / group_size_)
                                  : kBlockThreads;
      groups_per_block_ = round_up_thread_count(
          min_group_count,
          std::max(kBlockThreads / (is_group_contiguous_ ? 2 : 1) / group_size_, 1));
      builder_.emit_grid(ceil_div(row_count, groups_per_block_), groups_per_block_ * group_size_,
                         [&](const SymInt& block, const SymInt& thread) {
                           const int adjacent =
                               is_group_contiguous_ ? group_size_ : groups_per_block_;
                           group_index_ = floor_div(thread, adjacent);
                           index_in_group_ = floor_mod(thread, adjacent);
                           if (!is_group_contiguous_) std::swap(group_index_, index_in_group_);
                           const ClampedIndex row = unravel_clamped(
                               builder_, block * groups_per_block_ + group_index_, rows.extents());
                           emit_row(rows.expand_index(row.point, zero_index), row.in_bounds);
                         });
    }
    return row_count * length * compute_arithmetic_cost(graph_, group_);
  }

 private:
  static constexpr int kMaxVectorizedNodes = 80;
  using Visitor = std::function<void(const Index& point, Value in_bounds)>;

  int choose_contiguous_group_size(int64_t rows, const SymInt& length) const {
    if (!length.is_constant())
      return rows > device_.multiprocessor_count ? kWarpSize : device_.max_threads_per_block;
    const int64_t vectors = length.value() / find_dividing_lane_count(length, max_lanes_);
    int group_size = round_up_thread_count(vectors, device_.max_threads_per_block);
    // A warp reduces without barriers, so shrink the group while occupancy stays full.
    while (group_size > kWarpSize &&
           rows * group_size > device_.get_full_occupancy_thread_count() &&
           vectors <= group_size / 2 * (kMaxUnrollCount - 1)) {
      group_size /= 2;
    }
    return group_size;
  }

  int choose_strided_group_size(int64_t rows, int64_t length) const {
    constexpr int64_t kMinElementsPerThread = 8;
    if (length < 2 * kMinElementsPerThread) return 1;
    const int max_threads =
        std::max<int>(kWarpSize, kBlockThreads / round_up_thread_count(rows, kBlockThreads));
    return round_up_thread_count(
        std::min(length / kMinElementsPerThread,
                 device_.get_full_occupancy_thread_count() / std::max<int64_t>(rows, 1)),
        max_threads);
  }

  int get_index_lanes(const Index& index) const {
    int lanes = 1;
    for (const SymInt& at : index) lanes = std::max(lanes, builder_.get_lane_count(at));
    return lanes;
  }

  void emit_row(const Index& row, Value row_in_bounds) {
    for (const ir::ElementRef& value : group_.row_values) {
      const Index index = ir::IndexMap{group_.variables, value.index}(row);
      emitter_.bind_value(value.node, emitter_.emit_element(value.node, index, {}));
    }
    auto store_element = [&](const Index& index, Value in_bounds) {
      const Index at = ir::IndexMap{group_.variables, group_.root_index}(index);
      const Value value = emitter_.emit_element(group_.root, at, {});
      emitter_.store_root(at, value, {.guard = builder_.combine_masks(row_in_bounds, in_bounds)});
    };
    if (rows_.inner_axes.empty()) {
      store_element(row, emit_less_unless_proven(builder_, index_in_group_, 1));
      return;
    }
    const MergedAxes axes = rows_.merge_axes(rows_.inner_axes);
    const int lanes = is_group_contiguous_ ? find_dividing_lane_count(axes, max_lanes_) : 1;
    emit_cooperative_loop(axes.get_trip_counts(lanes), [&](const Index& point, Value in_bounds) {
      store_element(expand_vector_index(builder_, axes, point, lanes, row), in_bounds);
    });
  }

  // A nested loop runs on a single thread; the outermost is distributed over the group.
  int get_active_group_size() const { return is_in_loop_ ? 1 : group_size_; }

  // Visits this thread's points of `steps`. `wrap_block` wraps each kBlock iterations of a long
  // loop.
  void emit_cooperative_loop(
      const Shape& steps, const Visitor& visit,
      const std::function<void(const loop::Builder::Body&)>& wrap_block = {}) {
    constexpr int64_t kBlock = 256;
    constexpr int64_t kMaxUnrolledNodes = 400;
    const int group_size = get_active_group_size();
    const SymInt index_in_group = group_size == 1 ? 0 : index_in_group_;
    const SymInt count = get_element_count(steps);
    const SymInt trip_count = ceil_div(count, group_size);
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    auto visit_range = [&](const SymInt& first, const SymInt& length) {
      emit_thread_strided_loop(builder_, length, index_in_group, group_size, [&](const SymInt& i) {
        visit(unravel_clamped(builder_, builder_.bind_index(first + i, count), steps).point, {});
      });
    };
    if (trip_count.is_constant() && trip_count.value() <= kMaxUnrollCount &&
        trip_count.value() * std::ssize(group_.members) <= kMaxUnrolledNodes) {
      for (int64_t iteration = 0; iteration < trip_count.value(); ++iteration) {
        const ClampedIndex clamped = group_size == 1 ? ClampedIndex{unravel_index(iteration, steps)}
                                                     : get_iteration_index(steps, iteration);
        visit(clamped.point, clamped.in_bounds);
      }
    } else if (wrap_block && !is_provably_less(trip_count, 2 * kBlock)) {
      builder_.emit_for(ceil_div(trip_count, kBlock), [&](const SymInt& block) {
        const SymInt first = block * kBlock * group_size;
        wrap_block([&] { visit_range(first, min(count - first, kBlock * group_size)); });
      });
    } else {
      visit_range(0, count);
    }
    is_in_loop_ = was_in_loop;
  }

  // Memoized, so that passes share index variables and therefore cached elements.
  ClampedIndex get_iteration_index(const Shape& steps, int64_t iteration) {
    const Shape key = concatenate(steps, Shape{iteration});
    const auto it =
        std::ranges::find(iteration_indices_, key, &std::pair<Shape, ClampedIndex>::first);
    if (it != iteration_indices_.end()) return it->second;
    return iteration_indices_
        .emplace_back(key,
                      unravel_clamped(builder_, index_in_group_ + iteration * group_size_, steps))
        .second;
  }

  Value emit_reduction(NodeId id, const Index& index, const Masks& masks) {
    const ir::Node& node = graph_[id];
    const ir::Reduce& attrs = *node.as<ir::Reduce>();
    const MergedAxes axes = rows_.merge_reduction_axes(id);
    const int lanes = get_index_lanes(index) == 1 && rows_.is_reduction_contiguous(id)
                          ? find_dividing_lane_count(axes, max_lanes_)
                          : 1;
    const ir::Scalar identity = get_reduction_identity(attrs.op, node.type.dtype);
    auto create_accumulator = [&] {
      return builder_.create_local(
          builder_.splat(builder_.literal(identity), lanes * get_index_lanes(index)));
    };
    loop::Local total = create_accumulator();
    auto accumulate = [&](Value next) {
      builder_.write_local(total, builder_.compute(attrs.op, {builder_.read_local(total), next}));
    };
    emit_cooperative_loop(
        axes.get_trip_counts(lanes),
        [&](const Index& point, Value in_bounds) {
          const Index inner =
              expand_vector_index(builder_, axes, point, lanes, Index(attrs.axes.size()));
          const Value next = emitter_.emit_element(node.operands[0],
                                                   insert_at_axes(index, attrs.axes, inner), masks);
          accumulate(emit_masked_select(builder_, in_bounds, next, identity));
        },
        // One accumulator per block keeps the rounding error from growing with the length.
        [&](const loop::Builder::Body& block) {
          const loop::Local outer = std::exchange(total, create_accumulator());
          block();
          accumulate(builder_.read_local(std::exchange(total, outer)));
        });
    const Value partial = lanes > 1 ? builder_.reduce_lanes(attrs.op, builder_.read_local(total))
                                    : builder_.read_local(total);
    return get_active_group_size() == 1 ? partial : reduce_across_group(attrs.op, partial);
  }

  Value reduce_across_group(ScalarOp op, Value value) {
    const int shuffle_width = is_group_contiguous_ ? std::min(group_size_, kWarpSize) : 1;
    value = builder_.reduce_threads(op, value, shuffle_width);
    const int partial_count = group_size_ / shuffle_width;
    if (partial_count == 1) return value;

    const ir::DType dtype = value.type.dtype;
    const auto [entry, is_new] = reduction_buffers_.try_emplace(to_string(dtype));
    if (is_new) {
      entry->second = builder_.add_shared(dtype, int64_t{partial_count} * groups_per_block_);
    } else {
      builder_.barrier();
    }
    const loop::BufferId shared = entry->second;
    builder_.store(
        shared, floor_div(index_in_group_, shuffle_width) * groups_per_block_ + group_index_, value,
        emit_less_unless_proven(builder_, floor_mod(index_in_group_, shuffle_width), 1));
    builder_.barrier();
    const loop::Local total = builder_.create_local(builder_.load(shared, group_index_));
    builder_.emit_for(1, partial_count, partial_count, [&](const SymInt& part) {
      const Value next = builder_.load(shared, part * groups_per_block_ + group_index_);
      builder_.write_local(total, builder_.compute(op, {builder_.read_local(total), next}));
    });
    return builder_.read_local(total);
  }

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const ir::Graph& graph_;
  const ir::FusionGroup& group_;
  const GpuTargetInfo& device_;
  const RowAnalysis rows_;
  int max_lanes_;
  const bool is_group_contiguous_;
  int group_size_ = 1;
  int groups_per_block_ = 1;
  SymInt group_index_;
  SymInt index_in_group_;
  bool is_in_loop_ = false;
  std::vector<std::pair<Shape, ClampedIndex>> iteration_indices_;
  std::map<std::string, loop::BufferId> reduction_buffers_;  // By element type.
};

}  // namespace

SymInt emit_pointwise_reduce(ElementEmitter& emitter, const GpuTargetInfo& device) {
  return PointwiseReduceKernel(emitter, device).emit();
}

}  // namespace tensmith::schedule::gpu
