#pragma once

#include "ir/program/plan.h"

namespace tensmith::passes {

// Layout assignment: chooses the memory axis order of each materialized value. Logical axis order
// is unchanged, so no transposes are inserted. A contraction writes N innermost, other kernels
// follow their largest input, and a contraction's lhs has K innermost. These rules make
// convolutional networks channels-last.
// Guarantees: inputs, outputs, constants, packed operands and operands of host ops are row-major.
[[nodiscard]] ir::Layouts choose_layouts(const ir::Graph& graph, const ir::Fusion& fusion);

}  // namespace tensmith::passes
