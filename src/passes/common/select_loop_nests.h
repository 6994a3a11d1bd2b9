#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Keeps the user-scheduled loop nests whose device kind matches the target, and replaces the others
// by their fallback operands. Frontends do not know the target.
// Guarantees: every LoopNest has DeviceKind::kAny.
[[nodiscard]] ir::Graph select_loop_nests(const ir::Graph& graph, bool is_gpu_target);

}  // namespace tensmith::passes
