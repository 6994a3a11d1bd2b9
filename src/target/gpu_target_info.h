#pragma once

#include <cstdint>

#include "ir/types/dtype.h"

namespace tensmith::schedule::gpu {

// The GPU properties that schedules use. The defaults are valid for any OpenCL device.
struct GpuTargetInfo {
  int multiprocessor_count = 32;
  int max_threads_per_block = 256;
  int64_t shared_bytes = int64_t{32} * 1024;
  bool has_tensor_cores = false;
  // The dtype that float32 GEMMs may round their operands to.
  ir::DType gemm_dtype = ir::kFloat32;
  bool allows_tf32 = false;

  // Limited by the shared memory that fused attention needs.
  int64_t get_max_head_dim() const { return shared_bytes >= int64_t{48} * 1024 ? 128 : 96; }
  // The thread count that hides memory latency.
  int64_t get_full_occupancy_thread_count() const { return int64_t{512} * multiprocessor_count; }
};

}  // namespace tensmith::schedule::gpu
