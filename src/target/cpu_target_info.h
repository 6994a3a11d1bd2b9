#pragma once

#include <cstdint>

#include "ir/types/dtype.h"

namespace tensmith::schedule {

class TuningSpace;

// The CPU properties that schedules use.
struct CpuTargetInfo {
  int vector_bytes = 16;
  int vector_register_count = 16;
  int64_t l2_bytes = int64_t{512} * 1024;
  // Per-core DRAM bandwidth when all cores are reading.
  double weight_bytes_per_cycle = 5;
  // Vector additions have dedicated execution pipes, which an FMA-only GEMM leaves idle.
  bool has_separate_add_pipes = false;
  // Dot-product instructions: four int8 or two bfloat16 products per lane.
  bool has_int8_dot_product = false;
  bool has_bfloat16_dot_product = false;
  int thread_count = 1;                 // For load balancing only; any count can run the code.
  TuningSpace* tuning_space = nullptr;  // See choose_candidate.

  // The target for one tile of a tiled region: one thread, with the weights already in cache.
  CpuTargetInfo get_single_core_info() const {
    constexpr double kCachedBytesPerCycle = 16;
    CpuTargetInfo core = *this;
    core.thread_count = 1;
    core.weight_bytes_per_cycle = kCachedBytesPerCycle;
    return core;
  }
  int get_lane_count(ir::DType dtype) const { return vector_bytes / (dtype.bits == 64 ? 8 : 4); }
};

}  // namespace tensmith::schedule
