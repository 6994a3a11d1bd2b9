// The CPU kernel generators. Each emits its group's loops into the emitter's builder.
#pragma once

#include "schedule/common/element_emitter.h"
#include "schedule/common/kernel_cost.h"
#include "schedule/common/loop_utils.h"
#include "target/cpu_target_info.h"

namespace tensmith::schedule::cpu {

// Any group except a tiled region.
KernelCost emit_group(ElementEmitter& emitter, const CpuTargetInfo& machine);
// Each task runs all groups of the body in sequence. The weight offsets must be final.
KernelCost emit_tiled_region(ElementEmitter& emitter, ir::Plan body_plan,
                             const CpuTargetInfo& machine);

// Register-tiled GEMM, for matmuls and dense convolutions.
KernelCost emit_contraction(ElementEmitter& emitter, const CpuTargetInfo& machine);
// A contraction whose lhs depends on the column.
KernelCost emit_depthwise(ElementEmitter& emitter, const CpuTargetInfo& machine);
// Equilibrates the lhs rows of a fast inner product (FIP) contraction.
KernelCost emit_equilibrate(ElementEmitter& emitter);
KernelCost emit_winograd_input(ElementEmitter& emitter, const CpuTargetInfo& machine);
KernelCost emit_winograd_output(ElementEmitter& emitter, const CpuTargetInfo& machine);
// Any group without a contraction: pointwise ops, gathers, pooling, reductions, normalization.
KernelCost emit_pointwise_reduce(ElementEmitter& emitter, const CpuTargetInfo& machine);

// A pointwise group that loads along loop `read_axis` and stores along the last loop.
KernelCost emit_transpose(ElementEmitter& emitter, const MergedAxes& axes, size_t read_axis,
                          int lanes);

// Kernels with a loop-carried dependence.
KernelCost emit_scatter(ElementEmitter& emitter, const CpuTargetInfo& machine);
KernelCost emit_scan(ElementEmitter& emitter, const CpuTargetInfo& machine);
KernelCost emit_sort(ElementEmitter& emitter, const CpuTargetInfo& machine);

}  // namespace tensmith::schedule::cpu
