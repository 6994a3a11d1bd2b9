// The driver for GEMM and implicit GEMM: task partitioning, K blocking, prefetching, spilling and
// the epilogue. A task multiplies a row block, addressed through the lhs views, by packed rhs
// panels; the microkernel computes one register tile of it.
#include "schedule/common/loop_utils.h"
#include "schedule/cpu/gemm/microkernel.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using ir::ScalarOp;

constexpr int64_t kCacheLine = 64;

class GemmDriver final : GemmContext {
 public:
  GemmDriver(ElementEmitter& element_emitter, const Tiling& selected_tiling,
             Microkernel& microkernel, const CpuTargetInfo& machine)
      : GemmContext(element_emitter, selected_tiling, microkernel.info()),
        microkernel_(microkernel),
        row_count_(get_element_count(shape.rows)),
        tile_count_(ceil_div(row_count_, tiling.rows)),
        panels_per_task_(choose_panels_per_task(machine)) {
    // A long epilogue is emitted once, for a row, instead of once for each accumulator.
    constexpr int64_t kMaxInRegisterEpilogueCost = 8;
    is_epilogue_in_registers_ =
        k_blocking.get_block_count() == 1 &&
        compute_arithmetic_cost(emitter.graph(), emitter.group()) <= kMaxInRegisterEpilogueCost;
    const ir::Node& rhs = emitter.graph()[node.operands[1]];
    // A non-constant rhs was just packed, so it misses the cache only if it exceeds its capacity.
    const Shape matrix = subrange(rhs.shape(), rhs.is<ir::Constant>() ? 0 : shape.batch.size());
    const bool is_large =
        get_size_hint(get_element_count(matrix)) * rhs.type.dtype.get_byte_size() >
        machine.l2_bytes / 2;
    constexpr int64_t kMaxLowReuseRowBlocks = 4;
    const bool has_low_reuse =
        get_size_hint(tile_count_) <= kMaxLowReuseRowBlocks * tiling.tiles_per_task;
    enable_prefetch_ = is_large || (rhs.is<ir::Constant>() && has_low_reuse);
  }

  KernelCost emit() {
    const SymInt row_blocks = ceil_div(tile_count_, tiling.tiles_per_task);
    const SymInt panels = ceil_div(shape.columns, tiling.get_panel_width());
    const Shape grid =
        concatenate(shape.batch, Shape{row_blocks, floor_div(panels, panels_per_task_)});
    builder.emit_parallel_for(get_element_count(grid), [&](const SymInt& task) {
      Index point = unravel_index(task, grid);
      for (size_t axis = 0; axis < grid.size(); ++axis)
        point[axis] = builder.bind_index(point[axis], grid[axis]);
      batch = subrange(point, 0, shape.batch.size());
      first_panel_ = point.back() * panels_per_task_;
      const SymInt& block = point[batch.size()];
      first_tile_ = builder.bind_index(floor_div(block * tile_count_, row_blocks), tile_count_);
      const SymInt end_tile = floor_div((block + 1) * tile_count_, row_blocks);
      task_tiles_ = row_blocks == 1 ? tile_count_
                                    : builder.bind_index(end_tile - first_tile_, tile_count_ + 1);
      if (enable_prefetch_) choose_prefetch_bytes_per_step();
      emit_loop_nest(builder, {k_blocking.get_block_count(), panels_per_task_},
                     [&](const Index& pass) {
                       k_block = pass[0];
                       panel = first_panel_ + pass[1];
                       if (enable_prefetch_) compute_prefetch_offset(pass);
                       microkernel_.emit_k_block(*this);
                     });
    });
    const int k_pack_factor = node.as<ir::Contraction>()->get_k_pack_factor();
    const SymInt products =
        get_element_count(node.shape()) * get_element_count(shape.reduction) * k_pack_factor;
    const SymInt epilogue =
        get_element_count(node.shape()) * compute_arithmetic_cost(emitter.graph(), emitter.group());
    const SymInt weights = get_element_count(emitter.graph()[node.operands[1]].shape());
    // Loading weights that are used once takes longer than multiplying by them.
    const SymInt steps = floor_div(products, k_pack_factor / microkernel_.info().widening_factor);
    return {2 * products, floor_div(steps + epilogue + 4 * weights, 2 * tiling.lanes)};
  }

 private:
  void for_each_slice(const loop::Builder::Body& body) {
    emit_loop_nest(builder, {tiling.slices}, [&](const Index& slice) {
      slice_start = slice[0] * tiling.get_slice_width();
      body();
    });
  }

  void emit_tiles() override {
    builder.emit_for(first_tile_, first_tile_ + task_tiles_, tile_count_,
                     [&](const SymInt& tile) { for_each_slice([&] { emit_tile(tile); }); });
  }

  void emit_single_tile(int rows) override {
    for_each_slice([&] {
      spill_accumulators(0, emit_microkernel(0, rows));
      emit_epilogue_after_last_block(0);
    });
  }

  // If a task's lhs rows exceed the cache, several panels reuse each K block before the next is
  // loaded.
  int64_t choose_panels_per_task(const CpuTargetInfo& machine) const {
    constexpr int64_t kMaxPanelsPerTask = 6;
    const SymInt bytes = get_element_count(shape.reduction) *
                         (tiling.tiles_per_task * tiling.rows * node.type.dtype.get_byte_size());
    if (k_blocking.get_block_count() == 1 || !shape.columns.is_constant() ||
        bytes.value() < machine.l2_bytes / 3)
      return 1;
    const int64_t panels = ceil_div(shape.columns, tiling.get_panel_width()).value();
    const SymInt outer_task_count =
        get_element_count(shape.batch) * ceil_div(tile_count_, tiling.tiles_per_task);
    for (int64_t count = kMaxPanelsPerTask; count > 1; --count) {
      const int64_t tasks =
          (outer_task_count.is_constant() ? outer_task_count.value() : 1) * panels / count;
      if (panels % count == 0 && tasks % machine.thread_count == 0 &&
          tasks >= 2 * machine.thread_count)
        return count;
    }
    return 1;
  }

  // After a task's last pass, this prefetches for the next task or the next layer.
  void compute_prefetch_offset(const Index& pass) {
    const SymInt passes = pass[0] * panels_per_task_ + pass[1] + 1;
    const SymInt blocks = floor_div(passes, panels_per_task_);
    const SymInt next_panel = first_panel_ + floor_mod(passes, panels_per_task_) +
                              floor_div(blocks, k_blocking.get_block_count()) * panels_per_task_;
    Index k_index = k_blocking.get_block_start(floor_mod(blocks, k_blocking.get_block_count()));
    k_index.resize(shape.reduction.size());
    prefetch_offset_ =
        builder.bind_value(builder.emit_index_value(get_panel_offset(next_panel, k_index) *
                                                    node.type.dtype.get_byte_size()),
                           INT64_MAX);
  }

  // While a task's tiles use one weight block, each prefetches a fraction of the next block.
  void choose_prefetch_bytes_per_step() {
    const SymInt bytes_per_step =
        min(ceil_div(step_bytes, task_tiles_),
            get_prefetch_line_count(get_min_tiles_per_task()) * kCacheLine);
    prefetch_bytes_per_step_ = builder.bind_index(bytes_per_step, step_bytes + kCacheLine);
  }

  int64_t get_min_tiles_per_task() const {
    return tile_count_.is_constant() ? std::min(tile_count_.value(), tiling.tiles_per_task) : 2;
  }
  int64_t get_prefetch_line_count(int64_t tiles) const {
    return ir::ceil_div(step_bytes, kCacheLine * tiles).value();
  }

  // Redundant prefetches slow a full tile, so a dynamic row count gets a second variant with fewer.
  void emit_prefetch_variants(bool is_full_tile, const loop::Builder::Body& body) {
    auto create_variant = [&](int64_t lines) {
      return [&, lines] {
        prefetches_per_step_ = lines;
        body();
      };
    };
    const int64_t max_lines = get_prefetch_line_count(get_min_tiles_per_task());
    if (!enable_prefetch_ || tile_count_.is_constant() || !is_full_tile || max_lines == 1) {
      create_variant(max_lines)();
    } else {
      builder.emit_if_less(task_tiles_, get_prefetch_line_count(1), create_variant(max_lines),
                           create_variant(1));
    }
  }

  void emit_tile(const SymInt& tile) {
    const SymInt full_tile_count = floor_div(row_count_, tiling.rows);
    const SymInt remainder_rows = row_count_ - full_tile_count * tiling.rows;
    auto emit_rows = [&](const SymInt& at, int rows, bool in_registers) {
      const std::vector<Value> accumulators = emit_microkernel(at, rows);
      in_registers ? emit_epilogue_from_registers(at, accumulators)
                   : spill_accumulators(at, accumulators);
    };
    auto emit_full_tile = [&] { emit_rows(tile, tiling.rows, is_epilogue_in_registers_); };
    if (remainder_rows == 0) {
      emit_full_tile();
    } else if (remainder_rows.is_constant()) {
      builder.emit_if_less(tile, full_tile_count, emit_full_tile, [&] {
        emit_rows(full_tile_count, remainder_rows.value(), is_epilogue_in_registers_);
      });
    } else {
      // One remainder tile per height, so that a dynamic row count wastes no arithmetic.
      builder.emit_if_less(tile, full_tile_count, emit_full_tile, [&] {
        for (int rows = 1; rows < tiling.rows; ++rows) {
          const Value matches = builder.compute(
              ScalarOp::kEqual,
              {builder.emit_index_value(remainder_rows), builder.emit_index_value(rows)});
          builder.emit_if(matches, [&] { emit_rows(tile, rows, false); });
        }
        if (is_epilogue_in_registers_) emit_epilogue_from_scratch(tile);
      });
    }
    if (!is_epilogue_in_registers_) emit_epilogue_after_last_block(tile);
  }

  void emit_epilogue_after_last_block(const SymInt& tile) {
    builder.emit_if_less(k_blocking.get_block_count() - 2, k_block,
                         [&] { emit_epilogue_from_scratch(tile); });
  }

  Index get_row_index(const SymInt& row) const {
    return concatenate(batch, unravel_index(row, shape.rows));
  }

  // Returns the accumulators for the current K block.
  std::vector<Value> emit_microkernel(const SymInt& index, int rows) {
    const RegisterTile tile{index,
                            map(iota_vector(0, rows),
                                [&](int row) { return get_row_index(index * tiling.rows + row); }),
                            create_accumulators(rows)};
    emit_prefetch_variants(rows == tiling.rows, [&] { microkernel_.emit_tile(*this, tile); });
    return map(tile.accumulators, [&](loop::Local sum) { return builder.read_local(sum); });
  }

  void for_each_k_step(const RegisterTile& tile, const KBlocking::StepBody& body) override {
    // Unrolling a large tile would spill the elements that overlapping windows share.
    constexpr size_t kSmallTile = 12;
    const bool enable_prefetch =
        enable_prefetch_ && (tile.rows.size() > 1 || microkernel_.info().prefetches_single_row);
    auto emit_step = [&](const Index& k_index, const SymInt& index) {
      if (enable_prefetch) emit_prefetch(tile.index, index);
      body(k_index, index);
    };
    k_blocking.for_each_step(builder, k_block, tile.accumulators.size() <= kSmallTile, emit_step);
  }

  void emit_prefetch(const SymInt& tile, const SymInt& step) {
    const SymInt ahead =
        prefetch_offset_ +
        ((tile - first_tile_) * k_blocking.get_steps_per_block() + step) * prefetch_bytes_per_step_;
    for (int64_t line = 0; line < prefetches_per_step_; ++line) {
      builder.prefetch(emitter.get_buffer(node.operands[1]), ahead + line * kCacheLine);
    }
  }

  loop::BufferId get_scratch_buffer() {
    const int64_t tiles =
        k_blocking.get_block_count() == 1 ? 1 : tiling.tiles_per_task * panels_per_task_;
    if (!scratch_)
      scratch_ =
          builder.add_scratch(node.type.dtype, tiles * tiling.rows * tiling.get_panel_width());
    return *scratch_;
  }

  SymInt get_scratch_offset(const SymInt& tile, const SymInt& row, int vector) {
    const SymInt rows_before =
        k_blocking.get_block_count() == 1
            ? 0
            : ((panel - first_panel_) * tiling.tiles_per_task + tile - first_tile_) * tiling.rows;
    return (rows_before + row) * tiling.get_panel_width() + get_lane_columns(vector);
  }

  void spill_accumulators(const SymInt& tile, const std::vector<Value>& accumulators) {
    auto store_accumulators = [&](bool accumulate) {
      for (int i = 0; i < std::ssize(accumulators); ++i) {
        const SymInt offset = get_scratch_offset(tile, i / tiling.vectors, i % tiling.vectors);
        const Value sum =
            accumulate
                ? builder.compute(ScalarOp::kAdd,
                                  {accumulators[i], builder.load(get_scratch_buffer(), offset)})
                : accumulators[i];
        builder.store(get_scratch_buffer(), offset, sum);
      }
    };
    builder.emit_if_less(
        0, k_block, [&] { store_accumulators(true); }, [&] { store_accumulators(false); });
  }

  // Emits `body` for each vector of the slice that has in-bounds columns.
  void for_each_column_vector(const std::function<void(int, const SymInt&, const Masks&)>& body) {
    auto emit_panel = [&](const SymInt& panel_index, bool is_full) {
      builder.emit_interleaved(tiling.vectors, [&](int vector) {
        const SymInt start = panel_index * tiling.get_panel_width() + get_vector_start(vector);
        const SymInt remaining_columns = is_full ? tiling.lanes : shape.columns - start;
        builder.emit_if_less(0, remaining_columns, [&] {
          body(vector, start + builder.get_lane_index(tiling.lanes),
               {builder.emit_prefix_mask(remaining_columns, tiling.lanes)});
        });
      });
    };
    const SymInt full_panel_count = floor_div(shape.columns, tiling.get_panel_width());
    if (full_panel_count * tiling.get_panel_width() == shape.columns) {
      emit_panel(panel, true);
    } else {
      builder.emit_if_less(
          panel, full_panel_count, [&] { emit_panel(panel, true); },
          [&] { emit_panel(full_panel_count, false); });
    }
  }

  void emit_epilogue_from_registers(const SymInt& tile, const std::vector<Value>& accumulators) {
    for_each_column_vector([&](int vector, const SymInt& column, const Masks& masks) {
      for (int row = 0; row * tiling.vectors < std::ssize(accumulators); ++row) {
        emitter.emit_epilogue(concatenate(get_row_index(tile * tiling.rows + row), Index{column}),
                              accumulators[row * tiling.vectors + vector], masks);
      }
    });
  }

  void emit_epilogue_from_scratch(const SymInt& tile) {
    const SymInt first = tile * tiling.rows;
    builder.emit_for(0, min(row_count_ - first, tiling.rows), tiling.rows, [&](const SymInt& row) {
      for_each_column_vector([&](int vector, const SymInt& column, const Masks& masks) {
        emitter.emit_epilogue(
            concatenate(get_row_index(first + row), Index{column}),
            builder.load(get_scratch_buffer(), get_scratch_offset(tile, row, vector)), masks);
      });
    });
  }

  Microkernel& microkernel_;
  const SymInt row_count_;
  const SymInt tile_count_;
  const int64_t panels_per_task_;
  bool is_epilogue_in_registers_;
  bool enable_prefetch_;
  std::optional<loop::BufferId> scratch_;

  // The indices at the insertion point.
  SymInt first_panel_;
  SymInt first_tile_;
  SymInt task_tiles_;
  SymInt prefetch_offset_;
  int64_t prefetches_per_step_ = 0;
  SymInt prefetch_bytes_per_step_;
};

}  // namespace

KernelCost emit_contraction(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  const ir::Node& node = emitter.graph()[emitter.group().epilogue[0].node];
  const auto microkernel = select_microkernel(get_gemm_operands(emitter.graph(), node), machine);
  const Tiling tiling = choose_tiling(emitter.graph(), node, machine);
  return GemmDriver(emitter, tiling, *microkernel, machine).emit();
}

}  // namespace tensmith::schedule::cpu
