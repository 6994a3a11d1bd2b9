// The GEMM tile of one thread block, and its partitioning among threads.
#pragma once

#include <optional>

#include "schedule/common/gpu_thread_mapping.h"

namespace tensmith::schedule::gpu {

// Bytes of K per row in one MMA step.
inline constexpr int kMmaStepBytes = 64;

// `warp_m` x `warp_n` is the accumulator tile of one warp (MMA) or one thread (SIMT). If the block
// tile has fewer such tiles than the block has warps or threads, K is split across them (sliced-K).
struct GemmTiling {
  ir::DType operand_dtype;  // In shared memory.
  bool use_mma;
  int rows;
  int columns;
  int warp_m;
  int warp_n;
  int slice_k;

  int get_warp_tile_count() const { return rows / warp_m * (columns / warp_n); }
  int get_k_slice_count() const {
    return kBlockThreads / (use_mma ? kWarpSize : 1) / get_warp_tile_count();
  }
  int get_block_k() const { return slice_k * get_k_slice_count(); }
  int get_rows_per_thread() const { return use_mma ? warp_m / 8 : warp_m; }

  // The shared memory layout of an operand with `extent` rows or columns, padded to avoid bank
  // conflicts.
  SymInt get_shared_offset(int extent, const SymInt& mn_index, const SymInt& k_index) const;
  int64_t get_operand_elements(int extent) const;
  // Both operands, double-buffered.
  int64_t get_staging_elements() const {
    return 2 * (get_operand_elements(rows) + get_operand_elements(columns));
  }
  // The epilogue stages accumulators in shared memory, `thread_rows` rows per thread at a time.
  int get_epilogue_pitch() const { return columns + (use_mma ? 8 : 0); }
  int64_t get_epilogue_elements(int thread_rows) const {
    return int64_t{get_k_slice_count()} * thread_rows * (rows / get_rows_per_thread()) *
           get_epilogue_pitch();
  }
};

struct GemmSize {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t k_extent;
  int lhs_lanes;  // Elements per load.
  int rhs_lanes;
};

// The tensor core operand dtype, or nullopt if tensor cores cannot be used.
std::optional<ir::DType> find_mma_dtype(const ir::Graph& graph, NodeId lhs, NodeId rhs,
                                        const GpuTargetInfo& device);
// The tiling with the lowest estimated cycle count.
GemmTiling choose_tiling(const GemmSize& size, ir::DType operand_dtype, bool use_mma,
                         const GpuTargetInfo& device);

}  // namespace tensmith::schedule::gpu
