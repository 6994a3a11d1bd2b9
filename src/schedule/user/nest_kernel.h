// Generates CPU and GPU kernels for a Nest, whose loop schedule is already chosen.
#pragma once

#include "ir/graph/loop_nest.h"
#include "schedule/common/element_emitter.h"
#include "schedule/common/kernel_cost.h"
#include "target/target_info.h"

namespace tensmith::schedule {

// Whether the group is a Nest and its epilogue.
bool is_nest(const ir::Graph& graph, const ir::FusionGroup& group);
// Throws InvalidInput if the schedule exceeds the GPU's thread or shared memory limits.
KernelCost emit_nest(ElementEmitter& emitter, const TargetInfo& target);

// The default schedule of a scan. `order` has one loop per axis.
ir::LoopOrder create_scan_schedule(ir::LoopOrder order, const TargetInfo& target);

}  // namespace tensmith::schedule
