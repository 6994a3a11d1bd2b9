// Fused attention. A thread block processes 16 queries of one head and iterates over key tiles once
// per reduction and once for the PV matmul. Scores that fit are cached in shared memory and the
// rest are recomputed in each pass. So memory use is independent of the sequence length, and the
// graph's own mask and softmax expressions are evaluated exactly.
#include "ir/program/attention_pattern.h"
#include "schedule/gpu/gemm_tiling.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

using enum ir::ScalarOp;

// Accumulators use the MMA fragment layout even without tensor cores: 2x2 elements per thread, and
// eight columns of every row per warp.
constexpr int kRows = 16;
constexpr int kWarpColumns = 8;
constexpr int kThreads = 4 * kWarpSize;
constexpr int kColumnsPerIteration = kThreads / kWarpSize * kWarpColumns;
// The threads that compute one row's softmax.
constexpr int kThreadsPerRow = kThreads / kRows;

ir::AttentionPattern find_attention_pattern(const ir::Graph& body) {
  NodeId first = 0;
  while (!body[first].is<ir::Contraction>()) ++first;
  return match_attention(body, body.compute_users(), first).value();
}

// The body's inputs and output alias the node's operands and result.
ir::MemoryPlan create_body_memory_plan(const ElementEmitter& outer, const ir::Graph& body) {
  const NodeId root = outer.group().root;
  ir::MemoryPlan memory;
  memory.storage.resize(body.size());
  for (size_t i = 0; i < body.inputs().size(); ++i)
    memory.storage[body.inputs()[i].node] = outer.get_storage(outer.graph()[root].operands[i]);
  memory.storage[body.outputs()[0].node] = outer.get_storage(root);
  return memory;
}

int pad_head_dim(const SymInt& width) {
  return static_cast<int>(ceil_div(width, kColumnsPerIteration).value()) * kColumnsPerIteration;
}

class AttentionKernel {
 public:
  AttentionKernel(ElementEmitter& outer, const GpuTargetInfo& device)
      : b_(outer.builder()),
        node_(outer.graph()[outer.group().root]),
        body_(*node_.as<ir::TiledRegion>()->body),
        pattern_(find_attention_pattern(body_)),
        memory_(create_body_memory_plan(outer, body_)),
        group_{.root = pattern_.pv_matmul},
        emitter_(body_, group_, memory_, b_,
                 [this, &outer](NodeId id) {
                   const auto* input = body_[id].as<ir::Input>();
                   return outer.get_buffer(input != nullptr ? node_.operands[input->index]
                                                            : outer.group().root);
                 }),
        extents_(get_contraction_shape(body_, body_[pattern_.qk_matmul])),
        key_count_(extents_.columns),
        qk_head_dim_(pad_head_dim(extents_.reduction[0])),
        v_head_dim_(pad_head_dim(node_.shape().back())) {
    auto get_operand_mma_dtype = [&](NodeId id) {
      return find_mma_dtype(body_, body_[id].operands[0], body_[id].operands[1], device);
    };
    if (get_operand_mma_dtype(pattern_.qk_matmul) == get_operand_mma_dtype(pattern_.pv_matmul))
      mma_dtype_ = get_operand_mma_dtype(pattern_.qk_matmul);
    allocate_shared_memory(device);
  }

  SymInt emit() {
    const Shape grid =
        concatenate(extents_.batch, Shape{ceil_div(get_element_count(extents_.rows), kRows)});
    b_.emit_grid(get_element_count(grid), kThreads, [&](const SymInt& block, const SymInt& thread) {
      batch_ = unravel_clamped(b_, block, grid).point;
      first_row_ = batch_.back() * kRows;
      batch_.pop_back();
      thread_ = thread;
      mma_coordinates_ = unravel_index(thread, {kThreads / kWarpSize, kWarpColumns, 4});
      softmax_coordinates_ = unravel_index(thread, {kRows, kThreadsPerRow});
      softmax_row_ = get_query_row(softmax_coordinates_[0]).point;

      stage_queries();
      b_.emit_for(get_cached_tile_count(), [&](const SymInt& tile) { emit_qk_matmul(tile, tile); });
      for (const ir::ElementRef& reduction : pattern_.reductions) emit_reduction(reduction);
      emit_pv_matmul();
    });
    return get_element_count(body_[pattern_.qk_matmul].shape()) *
           (extents_.reduction[0] + node_.shape().back()) * 2;
  }

 private:
  using Accumulators = std::vector<loop::Local>;

  ir::DType get_operand_dtype() const { return mma_dtype_.value_or(ir::kFloat32); }
  // Padding avoids shared memory bank conflicts between the rows that a warp loads.
  int get_pitch(int length) const {
    const int bytes = length * get_operand_dtype().get_byte_size();
    const int padding = !mma_dtype_                        ? kVectorBytes
                        : bytes % (2 * kMmaStepBytes) == 0 ? kMmaStepBytes
                                                           : 0;
    return (bytes + padding) / get_operand_dtype().get_byte_size();
  }
  int get_score_pitch() const { return slot_count_ * keys_per_tile_ + kThreadsPerRow; }
  int get_kv_tile_elements() const {
    return std::max(keys_per_tile_ * get_pitch(qk_head_dim_),
                    v_head_dim_ * get_pitch(keys_per_tile_));
  }
  SymInt get_tile_count() const { return ceil_div(key_count_, keys_per_tile_); }
  // If the scores do not all fit, the remaining tiles reuse the last slot.
  SymInt get_cached_tile_count() const {
    return get_tile_count() == slot_count_ ? get_tile_count()
                                           : min(get_tile_count(), slot_count_ - 1);
  }

  void allocate_shared_memory(const GpuTargetInfo& device) {
    constexpr int64_t kReductionBytes = int64_t{kThreads} * 16;
    auto count_available_slots = [&] {
      const int64_t staged =
          kRows * (get_pitch(qk_head_dim_) + get_pitch(keys_per_tile_)) + get_kv_tile_elements();
      const int64_t available_bytes =
          device.shared_bytes - kReductionBytes - staged * get_operand_dtype().get_byte_size();
      return static_cast<int>(
          (available_bytes / (kRows * ir::kFloat32.get_byte_size()) - kThreadsPerRow) /
          keys_per_tile_);
    };
    if (is_provably_less(key_count_, kColumnsPerIteration + 1) || count_available_slots() < 2)
      keys_per_tile_ /= 2;
    slot_count_ = count_available_slots();
    if (is_provably_less(get_tile_count(), slot_count_) && get_tile_count().is_constant())
      slot_count_ = get_tile_count().value();
    queries_ = b_.add_shared(get_operand_dtype(), kRows * get_pitch(qk_head_dim_));
    probabilities_ = b_.add_shared(get_operand_dtype(), kRows * get_pitch(keys_per_tile_));
    kv_tile_ = b_.add_shared(get_operand_dtype(), get_kv_tile_elements());
    scores_ = b_.add_shared(ir::kFloat32, kRows * get_score_pitch());
  }

  // The batch and query indices of this block's row `index`.
  ClampedIndex get_query_row(const SymInt& index) {
    ClampedIndex clamped = unravel_clamped(b_, first_row_ + index, extents_.rows);
    clamped.point = concatenate(batch_, clamped.point);
    return clamped;
  }

  // Fills a `lines` x `length` shared memory tile, with zeros where `fetch` is out of bounds.
  // Adjacent threads follow the operand's last axis, so loads are usually coalesced.
  using Fetch = std::function<Value(const SymInt& line, const SymInt& column_index)>;
  void copy_to_shared(loop::BufferId to, int lines, int length, int lanes, bool is_transposed,
                      const Fetch& fetch) {
    const Shape steps = is_transposed ? Shape{length / lanes, lines} : Shape{lines, length / lanes};
    emit_thread_strided_loop(b_, get_element_count(steps), thread_, kThreads,
                             [&](const SymInt& position) {
                               Index at = unravel_clamped(b_, position, steps).point;
                               if (is_transposed) std::swap(at[0], at[1]);
                               const SymInt column_index = at[1] * lanes + b_.get_lane_index(lanes);
                               b_.store(to, at[0] * get_pitch(length) + column_index,
                                        b_.cast(fetch(at[0], column_index), get_operand_dtype()));
                             });
  }

  Value emit_element_or_zero(NodeId id, const Index& index, Value is_inside) {
    return emit_masked_select(b_, is_inside, emitter_.emit_element(id, index, {.guard = is_inside}),
                              {ir::kFloat32});
  }

  int get_head_lanes() const {
    return find_dividing_lane_count(extents_.reduction[0],
                                    kVectorBytes / get_operand_dtype().get_byte_size());
  }
  Value emit_head_mask(const SymInt& column_index) {
    return extents_.reduction[0] == qk_head_dim_
               ? Value()
               : emit_less_unless_proven(b_, column_index - b_.get_lane_index(get_head_lanes()),
                                         extents_.reduction[0]);
  }

  void stage_queries() {
    copy_to_shared(queries_, kRows, qk_head_dim_, get_head_lanes(), false,
                   [&](const SymInt& line, const SymInt& column_index) {
                     return emit_element_or_zero(
                         body_[pattern_.qk_matmul].operands[0],
                         concatenate(get_query_row(line).point, Index{column_index}),
                         emit_head_mask(column_index));
                   });
  }

  Accumulators create_accumulators(int columns) {
    return map(iota_vector(0, columns / kColumnsPerIteration),
               [&](int) { return b_.create_local(b_.splat(b_.literal(ir::kFloat32, 0), kLanes)); });
  }
  SymInt get_accumulator_column(size_t sum) const {
    return static_cast<int64_t>(sum) * kColumnsPerIteration + mma_coordinates_[0] * kWarpColumns;
  }

  // Accumulates `lhs` times the transpose of `kv_tile_`.
  void emit_tile_matmul(loop::BufferId lhs, int length, const Accumulators& accumulators) {
    const int lanes = kVectorBytes / get_operand_dtype().get_byte_size();
    const int step = mma_dtype_ ? 4 * lanes : lanes;
    const SymInt& line = mma_coordinates_[1];
    const SymInt& pair = mma_coordinates_[2];
    b_.emit_for(length / step, [&](const SymInt& iteration) {
      const SymInt column_index =
          iteration * step + (mma_dtype_ ? pair * lanes : 0) + b_.get_lane_index(lanes);
      auto load_fragment = [&](loop::BufferId from, const SymInt& index) {
        return b_.load(from, index * get_pitch(length) + column_index);
      };
      const Value upper = load_fragment(lhs, line);
      const Value lower = load_fragment(lhs, line + kRows / 2);
      for (size_t i = 0; i < accumulators.size(); ++i) {
        Value total = b_.read_local(accumulators[i]);
        if (mma_dtype_) {
          total = b_.mma(total, upper, lower,
                         load_fragment(kv_tile_, get_accumulator_column(i) + line));
        } else {
          const Value even = load_fragment(kv_tile_, get_accumulator_column(i) + 2 * pair);
          const Value odd = load_fragment(kv_tile_, get_accumulator_column(i) + 2 * pair + 1);
          for (int k = 0; k < lanes; ++k) {
            total =
                b_.compute(kMulAdd, {b_.shuffle(upper, lower, {k, k, lanes + k, lanes + k}),
                                     b_.shuffle(even, odd, {k, lanes + k, k, lanes + k}), total});
          }
        }
        b_.write_local(accumulators[i], total);
      }
    });
  }

  // Visits this thread's accumulators, `lanes` adjacent columns at a time.
  void for_each_accumulator(
      const Accumulators& accumulators, int lanes,
      const std::function<void(const SymInt& line, const SymInt& column, Value)>& visit) {
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const Value fragment = b_.read_local(accumulators[i]);
      for (int first = 0; first < kLanes; first += lanes) {
        visit(mma_coordinates_[1] + first / 2 * (kRows / 2),
              get_accumulator_column(i) + 2 * mma_coordinates_[2] + first % 2,
              b_.shuffle(fragment, fragment, iota_vector(first, first + lanes)));
      }
    }
  }

  // This and emit_pv_matmul end with a barrier, after which `kv_tile_` can be overwritten.
  void emit_qk_matmul(const SymInt& tile, const SymInt& slot) {
    copy_to_shared(kv_tile_, keys_per_tile_, qk_head_dim_, get_head_lanes(), false,
                   [&](const SymInt& line, const SymInt& column_index) {
                     const SymInt key =
                         unravel_clamped(b_, tile * keys_per_tile_ + line, {key_count_}).point[0];
                     return emit_element_or_zero(body_[pattern_.qk_matmul].operands[1],
                                                 concatenate(batch_, Index{column_index, key}),
                                                 emit_head_mask(column_index));
                   });
    b_.barrier();
    const Accumulators accumulators = create_accumulators(keys_per_tile_);
    emit_tile_matmul(queries_, qk_head_dim_, accumulators);
    for_each_accumulator(
        accumulators, 2, [&](const SymInt& line, const SymInt& column, Value pair) {
          b_.store(scores_,
                   line * get_score_pitch() + slot * keys_per_tile_ + column + b_.get_lane_index(2),
                   pair);
        });
    b_.barrier();
  }

  // Receives an element's value for each of this thread's keys.
  using KeyVisitor = std::function<void(const SymInt& in_tile, Value value, Value in_bounds)>;
  void emit_key_pass(const ir::ElementRef& element, const KeyVisitor& visit,
                     const loop::Builder::LoopBody& after_tile = {}) {
    auto visit_tile = [&](const SymInt& tile, const SymInt& slot) {
      b_.emit_for(keys_per_tile_ / kThreadsPerRow, [&](const SymInt& iteration) {
        const SymInt in_tile = iteration * kThreadsPerRow + softmax_coordinates_[1];
        const ClampedIndex key = unravel_clamped(b_, tile * keys_per_tile_ + in_tile, {key_count_});
        emitter_.bind_value(pattern_.qk_matmul,
                            b_.load(scores_, softmax_coordinates_[0] * get_score_pitch() +
                                                 slot * keys_per_tile_ + in_tile));
        const Index index =
            ir::IndexMap{pattern_.variables, element.index}(concatenate(softmax_row_, key.point));
        visit(in_tile, emitter_.emit_element(element.node, index, {}), key.in_bounds);
      });
      if (after_tile) after_tile(tile);
    };
    b_.emit_for(get_cached_tile_count(), [&](const SymInt& tile) { visit_tile(tile, tile); });
    b_.emit_for(get_cached_tile_count(), get_tile_count(), get_tile_count(),
                [&](const SymInt& tile) {
                  emit_qk_matmul(tile, slot_count_ - 1);
                  visit_tile(tile, slot_count_ - 1);
                });
  }

  void emit_reduction(const ir::ElementRef& reduction) {
    const ir::Node& node = body_[reduction.node];
    const ir::ScalarOp op = node.as<ir::Reduce>()->op;
    const ir::Scalar identity = get_reduction_identity(op, node.type.dtype);
    const loop::Local total = b_.create_local(b_.literal(identity));
    emit_key_pass({node.operands[0], reduction.index}, [&](const SymInt&, Value next,
                                                           Value in_bounds) {
      b_.write_local(total, b_.compute(op, {b_.read_local(total),
                                            emit_masked_select(b_, in_bounds, next, identity)}));
    });
    emitter_.bind_value(reduction.node,
                        b_.reduce_threads(op, b_.read_local(total), kThreadsPerRow));
  }

  void emit_pv_matmul() {
    const ir::Node& pv_matmul = body_[pattern_.pv_matmul];
    const SymInt& columns = pv_matmul.shape().back();
    const Accumulators accumulators = create_accumulators(v_head_dim_);
    emit_key_pass(
        {pv_matmul.operands[0], pattern_.variables},
        [&](const SymInt& in_tile, Value probability, Value in_bounds) {
          b_.store(probabilities_, softmax_coordinates_[0] * get_pitch(keys_per_tile_) + in_tile,
                   b_.cast(emit_masked_select(b_, in_bounds, probability, {ir::kFloat32}),
                           get_operand_dtype()));
        },
        [&](const SymInt& tile) {
          copy_to_shared(kv_tile_, v_head_dim_, keys_per_tile_, kLanes, true,
                         [&](const SymInt& line, const SymInt& column_index) {
                           const SymInt key = tile * keys_per_tile_ + column_index;
                           const SymInt column = unravel_clamped(b_, line, {columns}).point[0];
                           return emit_element_or_zero(
                               pv_matmul.operands[1], concatenate(batch_, Index{key, column}),
                               emit_less_unless_proven(b_, key, key_count_));
                         });
          b_.barrier();
          emit_tile_matmul(probabilities_, keys_per_tile_, accumulators);
          b_.barrier();
        });
    const int lanes = find_dividing_lane_count(columns, 2);
    for_each_accumulator(
        accumulators, lanes, [&](const SymInt& line, const SymInt& column, Value value) {
          const ClampedIndex clamped = get_query_row(line);
          emitter_.store_root(
              concatenate(clamped.point, Index{column + b_.get_lane_index(lanes)}), value,
              {.guard = b_.combine_masks(clamped.in_bounds,
                                         emit_less_unless_proven(b_, column, columns))});
        });
  }

  loop::Builder& b_;
  const ir::Node& node_;
  const ir::Graph& body_;
  const ir::AttentionPattern pattern_;
  const ir::MemoryPlan memory_;
  const ir::FusionGroup group_;
  ElementEmitter emitter_;
  const ir::ContractionShape extents_;  // Of the scores.
  const SymInt key_count_;
  const int qk_head_dim_;  // Both are padded for shared memory.
  const int v_head_dim_;
  std::optional<ir::DType> mma_dtype_;
  int keys_per_tile_ = 2 * kColumnsPerIteration;
  int slot_count_ = 0;  // Score tiles in shared memory.
  loop::BufferId queries_ = 0;
  loop::BufferId probabilities_ = 0;
  loop::BufferId kv_tile_ = 0;  // A K tile or a transposed V tile.
  loop::BufferId scores_ = 0;
  SymInt thread_;
  Index batch_;
  SymInt first_row_;
  Index mma_coordinates_;      // Warp, row and column pair.
  Index softmax_coordinates_;  // Row, and thread index within it.
  Index softmax_row_;
};

}  // namespace

SymInt emit_attention(ElementEmitter& emitter, const GpuTargetInfo& device) {
  return AttentionKernel(emitter, device).emit();
}

}  // namespace tensmith::schedule::gpu
