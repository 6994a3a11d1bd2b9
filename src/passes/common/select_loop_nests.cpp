#include "passes/common/select_loop_nests.h"

#include "ir/graph/loop_nest.h"
#include "support/containers.h"

namespace tensmith::passes {

using namespace ir;  // NOLINT(google-build-using-namespace)

Graph select_loop_nests(const Graph& graph, bool is_gpu_target) {
  using enum LoopNest::DeviceKind;
  return graph.rewrite([&](Graph& into, NodeId id, const Values& operands) {
    const auto* nest = graph[id].as<Nest>();
    if (nest == nullptr || nest->loop_nest->device == kAny) return Value();
    if (nest->loop_nest->device != (is_gpu_target ? kGpu : kCpu)) return operands.back();
    auto loop_nest = std::make_shared<LoopNest>(*nest->loop_nest);
    loop_nest->device = kAny;
    return into.add(Nest{std::move(loop_nest)}, subrange(operands, 0, operands.size() - 1),
                    graph[id].type);
  });
}

}  // namespace tensmith::passes
