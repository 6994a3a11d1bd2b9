#include "schedule/cpu/kernels.h"

namespace tensmith::schedule::cpu {

KernelCost emit_group(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  const ir::FusionGroup& group = emitter.group();
  const ir::Node& root = emitter.graph()[group.root];
  if (root.is<ir::Scatter>()) return emit_scatter(emitter, machine);
  if (root.is<ir::Scan>()) return emit_scan(emitter, machine);
  if (root.is<ir::Sort>()) return emit_sort(emitter, machine);
  if (root.is<ir::EquilibrateAndPackLhs>()) return emit_equilibrate(emitter);
  if (root.is<ir::WinogradInput>()) return emit_winograd_input(emitter, machine);
  if (group.epilogue.empty()) return emit_pointwise_reduce(emitter, machine);
  const auto* contraction = emitter.graph()[group.epilogue[0].node].as<ir::Contraction>();
  if (contraction == nullptr) return emit_winograd_output(emitter, machine);
  return contraction->is_depthwise ? emit_depthwise(emitter, machine)
                                   : emit_contraction(emitter, machine);
}

}  // namespace tensmith::schedule::cpu
