// The GPU kernel generators, common to CUDA and OpenCL. Each emits its group's grid into the
// emitter's builder and returns the arithmetic operation count.
#pragma once

#include "schedule/common/element_emitter.h"
#include "target/gpu_target_info.h"

namespace tensmith::schedule::gpu {

// Dispatches to one of the generators below.
SymInt emit_kernel(ElementEmitter& emitter, const ir::MemoryPlan& memory,
                   const GpuTargetInfo& device);

// Any group without a contraction: pointwise ops, gathers, pooling, reductions, normalization.
SymInt emit_pointwise_reduce(ElementEmitter& emitter, const GpuTargetInfo& device);
// Matmuls and dense convolutions (implicit GEMM), tiled through shared memory.
SymInt emit_tiled_gemm(ElementEmitter& emitter, const GpuTargetInfo& device);
// A few outputs per thread: depthwise convolutions, and GEMMs too small to tile.
SymInt emit_naive_gemm(ElementEmitter& emitter, const GpuTargetInfo& device);

// A TiledRegion node from passes::fuse_attention.
SymInt emit_attention(ElementEmitter& emitter, const GpuTargetInfo& device);

SymInt emit_scatter(ElementEmitter& emitter, const GpuTargetInfo& device);
SymInt emit_scan(ElementEmitter& emitter, const GpuTargetInfo& device);
SymInt emit_sort(ElementEmitter& emitter, const GpuTargetInfo& device);

}  // namespace tensmith::schedule::gpu
