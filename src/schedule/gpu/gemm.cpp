// Double-buffered GEMM: a block loads the next K tile of both operands into shared memory while it
// multiplies the current one. Operands are read through their views (implicit GEMM), so convolution
// windows and padding are never materialized. The epilogue passes the accumulators through shared
// memory, where K slices are reduced and each thread loads a vector of columns.
#include "schedule/common/row_analysis.h"
#include "schedule/gpu/gemm_tiling.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

using enum ir::ScalarOp;

// Copies one operand's tile from global to shared memory.
struct OperandLoader {
  NodeId node;
  MergedAxes mn_axes;  // M for the lhs, N for the rhs.
  std::function<Index(const Index& result, const Index& k_index)> get_operand_index;
  bool is_k_contiguous = true;  // Adjacent threads then follow K.
  int lanes = 1;

  // One of a thread's loads per K tile.
  struct Load {
    Index result;  // An output index in the row or column that is loaded.
    SymInt mn_index;
    SymInt k_index;  // In vectors if is_k_contiguous.
    Value is_needed;
  };
  std::vector<Load> loads;
  int extent = 0;
  int64_t start = 0;  // Offset within a pipeline stage.

  int get_k_lanes() const { return is_k_contiguous ? lanes : 1; }
  int get_mn_lanes() const { return is_k_contiguous ? 1 : lanes; }
};

class TiledGemmKernel {
 public:
  TiledGemmKernel(ElementEmitter& emitter, const GpuTargetInfo& device)
      : emitter_(emitter),
        b_(emitter.builder()),
        graph_(emitter.graph()),
        group_(emitter.group()),
        device_(device),
        node_(graph_[group_.epilogue[0].node]),
        attrs_(*node_.as<ir::Contraction>()),
        k_variables_(group_.inner_variables.at(group_.epilogue[0].node)),
        expressions_(collect_index_expressions(emitter)),
        batch_(merge_result_axes(0, attrs_.batch_rank)),
        k_axes_(k_variables_, get_contraction_shape(graph_, node_).reduction,
                iota_vector(0, attrs_.reduction_rank), expressions_),
        lhs_{node_.operands[0], merge_result_axes(attrs_.batch_rank, node_.rank() - 1),
             [](const Index& result, const Index& k_index) {
               return concatenate(subrange(result, 0, result.size() - 1), k_index);
             }},
        rhs_{node_.operands[1], merge_result_axes(node_.rank() - 1, node_.rank()),
             [this](const Index& result, const Index& k_index) {
               return get_rhs_index(attrs_, result, k_index);
             }} {}

  SymInt emit() {
    choose_tile();
    const Shape grid = {get_element_count(batch_.extents()),
                        ceil_div(get_mn_extent(lhs_), tile_.rows),
                        ceil_div(get_mn_extent(rhs_), tile_.columns)};
    b_.emit_grid(get_element_count(grid), kBlockThreads,
                 [&](const SymInt& block, const SymInt& thread) {
                   thread_ = thread;
                   const Index at = unravel_clamped(b_, block, grid).point;
                   origin_ = batch_.expand_index(unravel_clamped(b_, at[0], batch_.extents()).point,
                                                 Index(node_.rank()));
                   plan_loads(lhs_, at[1]);
                   plan_loads(rhs_, at[2]);
                   assign_thread_tile();
                   emit_main_loop();
                   emit_epilogue(at[1], at[2]);
                 });
    return get_element_count(node_.shape()) * get_element_count(k_axes_.extents()) * 2;
  }

 private:
  MergedAxes merge_result_axes(int begin, int end) const {
    return {group_.variables, group_.extents, iota_vector(begin, end), expressions_};
  }
  static SymInt get_mn_extent(const OperandLoader& loader) {
    return get_element_count(loader.mn_axes.extents());
  }

  // The operand's memory offset in terms of the group's loop variables.
  SymInt get_memory_offset(const OperandLoader& loader) const {
    NodeId id = loader.node;
    Index index = loader.get_operand_index(group_.variables, k_variables_);
    for (; contains(group_.members, id) && !graph_[id].operands.empty();
         id = graph_[id].operands[0]) {
      if (const auto* view = graph_[id].as<ir::View>()) index = view->source(index);
    }
    const bool is_read = std::ranges::count(group_.reads, id, &ir::ElementRef::node) > 0;
    return is_read ? emitter_.get_storage(id).compute_offset(index) : 0;
  }

  void choose_vector_width(OperandLoader& loader, const Index& mn_variables, int max_lanes) const {
    const SymInt offset = get_memory_offset(loader);
    auto is_innermost_contiguous = [&](Index variables) {
      std::erase(variables, SymInt(0));
      return !variables.empty() && get_stride_along(offset, variables.back()) == 1;
    };
    if (is_innermost_contiguous(k_variables_)) {
      loader.lanes = find_dividing_lane_count(k_axes_, max_lanes);
    } else if (is_innermost_contiguous(mn_variables)) {
      loader.is_k_contiguous = false;
      loader.lanes = find_dividing_lane_count(loader.mn_axes, kLanes);
    }
  }

  void choose_tile() {
    const auto mma_dtype = find_mma_dtype(graph_, lhs_.node, rhs_.node, device_);
    const ir::DType operands = mma_dtype.value_or(node_.type.dtype);
    const int max_lanes = mma_dtype ? kVectorBytes / operands.get_byte_size() : kLanes;
    choose_vector_width(lhs_, subrange(group_.variables, attrs_.batch_rank, node_.rank() - 1),
                        max_lanes);
    choose_vector_width(rhs_, {group_.variables.back()}, max_lanes);
    // Clamping the size hint yields a tile that suits both small and large dynamic extents.
    auto estimate_extent = [](const SymInt& extent) {
      return extent.is_constant() ? extent.value()
                                  : std::clamp<int64_t>(get_size_hint(extent), 64, 512);
    };
    tile_ = choose_tiling({.batches = estimate_extent(get_element_count(batch_.extents())),
                           .rows = estimate_extent(get_mn_extent(lhs_)),
                           .columns = estimate_extent(get_mn_extent(rhs_)),
                           .k_extent = estimate_extent(get_element_count(k_axes_.extents())),
                           .lhs_lanes = lhs_.lanes,
                           .rhs_lanes = rhs_.lanes},
                          operands, mma_dtype.has_value(), device_);
    lhs_.extent = tile_.rows;
    rhs_.extent = tile_.columns;
    rhs_.start = tile_.get_operand_elements(tile_.rows);
    staging_ = b_.add_shared(operands, mma_dtype ? tile_.get_staging_elements()
                                                 : std::max(tile_.get_staging_elements(),
                                                            tile_.get_epilogue_elements(1)));
  }

  void plan_loads(OperandLoader& loader, const SymInt& tile) {
    const int mn_vectors = loader.extent / loader.get_mn_lanes();
    const int k_vectors = tile_.get_block_k() / loader.get_k_lanes();
    for (int first = 0; first < mn_vectors * k_vectors; first += kBlockThreads) {
      const SymInt position = floor_mod(thread_ + first, mn_vectors * k_vectors);
      Index at = unravel_index(position, loader.is_k_contiguous ? Shape{mn_vectors, k_vectors}
                                                                : Shape{k_vectors, mn_vectors});
      if (!loader.is_k_contiguous) std::swap(at[0], at[1]);
      const int lanes = loader.get_mn_lanes();
      const ClampedIndex clamped =
          unravel_clamped(b_, tile * mn_vectors + at[0], loader.mn_axes.get_trip_counts(lanes));
      loader.loads.push_back(
          {.result = expand_vector_index(b_, loader.mn_axes, clamped.point, lanes, origin_),
           .mn_index = at[0] * lanes + b_.get_lane_index(lanes),
           .k_index = at[1],
           .is_needed = emit_less_unless_proven(b_, thread_ + first, mn_vectors * k_vectors)});
    }
  }

  std::vector<Value> load_global_tile(const OperandLoader& loader, const SymInt& step) {
    const int lanes = loader.get_k_lanes();
    const Shape steps = k_axes_.get_trip_counts(lanes);
    return map(loader.loads, [&](const OperandLoader::Load& load) {
      const SymInt position = step * (tile_.get_block_k() / lanes) + load.k_index;
      const Value is_inside = b_.combine_masks(
          load.is_needed, emit_less_unless_proven(b_, position, get_element_count(steps)));
      Index point = unravel_index(position, steps);
      // A coordinate exceeds its range only where the guard masks the load.
      for (size_t i = 0; i < point.size(); ++i) point[i] = b_.bind_index(point[i], steps[i]);
      const Index k_index =
          expand_vector_index(b_, k_axes_, point, lanes, Index(attrs_.reduction_rank));
      const Value value = emitter_.emit_element(
          loader.node, loader.get_operand_index(load.result, k_index), {.guard = is_inside});
      return emit_masked_select(b_, is_inside, value, {node_.type.dtype});
    });
  }

  SymInt get_shared_offset(const OperandLoader& loader, const SymInt& stage, const SymInt& mn_index,
                           const SymInt& k_index) const {
    return stage * (tile_.get_staging_elements() / 2) + loader.start +
           tile_.get_shared_offset(loader.extent, mn_index, k_index);
  }

  void store_shared_tile(const OperandLoader& loader, const std::vector<Value>& values,
                         const SymInt& into) {
    const int lanes = loader.get_k_lanes();
    for (size_t i = 0; i < values.size(); ++i) {
      const OperandLoader::Load& load = loader.loads[i];
      b_.store(staging_,
               get_shared_offset(loader, into, load.mn_index,
                                 load.k_index * lanes + b_.get_lane_index(lanes)),
               b_.cast(values[i], tile_.operand_dtype), load.is_needed);
    }
  }

  void emit_main_loop() {
    const SymInt steps = ceil_div(get_element_count(k_axes_.extents()), tile_.get_block_k());
    auto fill_stage = [&](const SymInt& step, const loop::Builder::Body& overlapped_work) {
      const std::vector<Value> lhs = load_global_tile(lhs_, step);
      const std::vector<Value> rhs = load_global_tile(rhs_, step);
      overlapped_work();
      store_shared_tile(lhs_, lhs, floor_mod(step, 2));
      store_shared_tile(rhs_, rhs, floor_mod(step, 2));
      b_.barrier();
    };
    fill_stage(0, [] {});
    if (steps == 1) {
      emit_tile_matmul(0);
      b_.barrier();
      return;
    }
    b_.emit_for(steps, [&](const SymInt& step) {
      fill_stage(step + 1, [&] { emit_tile_matmul(floor_mod(step, 2)); });
    });
  }

  // The tile's rows are distributed cyclically over groups of threads.
  int get_row_group_count() const { return tile_.rows / tile_.get_rows_per_thread(); }
  SymInt get_tile_row(const SymInt& group, const SymInt& thread_row) const {
    const int vector_rows = tile_.use_mma ? 1 : kLanes;
    return (floor_div(thread_row, vector_rows) * get_row_group_count() + group) * vector_rows +
           floor_mod(thread_row, vector_rows);
  }

  void assign_thread_tile() {
    const Shape warp_grid = {tile_.get_k_slice_count(), tile_.rows / tile_.warp_m,
                             tile_.columns / tile_.warp_n};
    const Index warp_index =
        unravel_index(tile_.use_mma ? floor_div(thread_, kWarpSize) : thread_, warp_grid);
    k_slice_ = warp_index[0];
    if (tile_.use_mma) {
      lane_coordinates_ = unravel_index(floor_mod(thread_, kWarpSize), {8, 4});
      row_group_ = warp_index[1] * 8 + lane_coordinates_[0];
      for (int column = 0; column < tile_.warp_n; column += 8)
        columns_.push_back(warp_index[2] * tile_.warp_n + column);
    } else {
      row_group_ = warp_index[1];
      for (int vector = 0; vector < tile_.warp_n / kLanes; ++vector)
        columns_.push_back((warp_grid[2] * vector + warp_index[2]) * kLanes);
    }
    // An MMA accumulator fragment holds 2x2 elements.
    accumulators_.resize(tile_.get_rows_per_thread() / (tile_.use_mma ? 2 : 1));
    for (auto& row : accumulators_) {
      row = map(columns_, [&](const SymInt&) {
        return b_.create_local(b_.splat(b_.literal(node_.type.dtype, 0), kLanes));
      });
    }
  }

  void emit_tile_matmul(const SymInt& from) {
    const SymInt first = k_slice_ * tile_.slice_k;
    if (tile_.use_mma) {
      emit_mma_matmul(from, first);
      return;
    }
    for (int k_offset = 0; k_offset < tile_.slice_k; ++k_offset) {
      const auto rhs = map(columns_, [&](const SymInt& column) {
        return b_.load(staging_, get_shared_offset(rhs_, from, column + b_.get_lane_index(kLanes),
                                                   first + k_offset));
      });
      Value lhs;
      for (int row = 0; row < std::ssize(accumulators_); ++row) {
        if (row % kLanes == 0) {
          lhs = b_.load(staging_,
                        get_shared_offset(lhs_, from,
                                          get_tile_row(row_group_, row) + b_.get_lane_index(kLanes),
                                          first + k_offset));
        }
        const Value factor = b_.shuffle(lhs, lhs, std::vector(kLanes, row % kLanes));
        for (size_t i = 0; i < rhs.size(); ++i)
          b_.write_local(
              accumulators_[row][i],
              b_.compute(kMulAdd, {factor, rhs[i], b_.read_local(accumulators_[row][i])}));
      }
    }
  }

  void emit_mma_matmul(const SymInt& from, const SymInt& first) {
    const int lanes = tile_.slice_k / 4;
    const SymInt k_offset = first + lane_coordinates_[1] * lanes + b_.get_lane_index(lanes);
    const auto rhs = map(columns_, [&](const SymInt& column) {
      return b_.load(staging_,
                     get_shared_offset(rhs_, from, column + lane_coordinates_[0], k_offset));
    });
    for (int pair = 0; pair < std::ssize(accumulators_); ++pair) {
      const Value upper = b_.load(
          staging_, get_shared_offset(lhs_, from, get_tile_row(row_group_, 2 * pair), k_offset));
      const Value lower =
          b_.load(staging_,
                  get_shared_offset(lhs_, from, get_tile_row(row_group_, 2 * pair + 1), k_offset));
      for (size_t i = 0; i < rhs.size(); ++i)
        b_.write_local(accumulators_[pair][i],
                       b_.mma(b_.read_local(accumulators_[pair][i]), upper, lower, rhs[i]));
    }
  }

  void store_accumulators_to_shared(int thread_row, loop::BufferId to, const SymInt& row_offset) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (tile_.use_mma) {
        const Value fragment = b_.read_local(accumulators_[thread_row / 2][i]);
        const int first = thread_row % 2 * 2;
        b_.store(to, row_offset + columns_[i] + lane_coordinates_[1] * 2 + b_.get_lane_index(2),
                 b_.shuffle(fragment, fragment, {first, first + 1}));
      } else {
        b_.store(to, row_offset + columns_[i] + b_.get_lane_index(kLanes),
                 b_.read_local(accumulators_[thread_row][i]));
      }
    }
  }

  void emit_epilogue(const SymInt& row_tile, const SymInt& column_tile) {
    const int64_t capacity =
        tile_.use_mma ? (device_.shared_bytes -
                         tile_.get_staging_elements() * tile_.operand_dtype.get_byte_size()) /
                            sizeof(float)
                      : b_.buffers()[staging_].shared_elements;
    int rows_per_round = tile_.get_rows_per_thread();
    while (tile_.get_epilogue_elements(rows_per_round) > capacity) rows_per_round /= 2;
    const loop::BufferId shared =
        tile_.use_mma ? b_.add_shared(ir::kFloat32, tile_.get_epilogue_elements(rows_per_round))
                      : staging_;
    auto get_row_offset = [&](const SymInt& slice, const SymInt& row, const SymInt& group) {
      return ((slice * rows_per_round + row) * get_row_group_count() + group) *
             tile_.get_epilogue_pitch();
    };
    const int rounds = tile_.get_rows_per_thread() / rows_per_round;
    const int lanes = find_dividing_lane_count(rhs_.mn_axes, kLanes);
    const Shape vectors = {rows_per_round, get_row_group_count(), tile_.columns / lanes};

    b_.emit_for(rounds, [&](const SymInt& round) {
      for (int round_index = 0; round_index < rounds; ++round_index) {
        b_.emit_if(b_.emit_bounds_mask(round - round_index, 1), [&] {
          for (int row = 0; row < rows_per_round; ++row)
            store_accumulators_to_shared(round_index * rows_per_round + row, shared,
                                         get_row_offset(k_slice_, row, row_group_));
        });
      }
      b_.barrier();
      emit_thread_strided_loop(
          b_, get_element_count(vectors), thread_, kBlockThreads, [&](const SymInt& position) {
            const Index at = unravel_clamped(b_, position, vectors).point;
            const ClampedIndex row = unravel_clamped(
                b_, row_tile * tile_.rows + get_tile_row(at[1], round * rows_per_round + at[0]),
                lhs_.mn_axes.extents());
            const ClampedIndex column = unravel_clamped(b_, column_tile * vectors[2] + at[2],
                                                        rhs_.mn_axes.get_trip_counts(lanes));
            b_.emit_if(b_.combine_masks(row.in_bounds, column.in_bounds), [&] {
              auto load_partial_sum = [&](const SymInt& slice) {
                return b_.load(shared, get_row_offset(slice, at[0], at[1]) + at[2] * lanes +
                                           b_.get_lane_index(lanes));
              };
              const loop::Local total = b_.create_local(load_partial_sum(0));
              b_.emit_for(1, tile_.get_k_slice_count(), tile_.get_k_slice_count(),
                          [&](const SymInt& slice) {
                            b_.write_local(total, b_.compute(kAdd, {b_.read_local(total),
                                                                    load_partial_sum(slice)}));
                          });
              const Index index =
                  expand_vector_index(b_, rhs_.mn_axes, column.point, lanes,
                                      lhs_.mn_axes.expand_index(row.point, origin_));
              emitter_.emit_epilogue(index, b_.read_local(total), {});
            });
          });
      if (rounds > 1) b_.barrier();
    });
  }

  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Graph& graph_;
  const ir::FusionGroup& group_;
  const GpuTargetInfo& device_;
  const ir::Node& node_;
  const ir::Contraction& attrs_;
  const Index k_variables_;
  const std::vector<SymInt> expressions_;
  const MergedAxes batch_;
  const MergedAxes k_axes_;
  OperandLoader lhs_;
  OperandLoader rhs_;
  GemmTiling tile_{};
  loop::BufferId staging_ = 0;
  SymInt thread_;
  Index origin_;  // An output index with this block's batch.
  SymInt k_slice_;
  SymInt row_group_;
  Index lane_coordinates_;
  Index columns_;  // The first column of each accumulator in a row.
  std::vector<std::vector<loop::Local>> accumulators_;
};

}  // namespace

SymInt emit_tiled_gemm(ElementEmitter& emitter, const GpuTargetInfo& device) {
  return TiledGemmKernel(emitter, device).emit();
}

}  // namespace tensmith::schedule::gpu
