#pragma once

#include "ir/program/plan.h"
#include "target/target_info.h"

namespace tensmith::schedule {

using Planner = std::function<ir::Plan(const ir::Graph&)>;

// Generates a kernel for each group, deduplicated, and the host actions of a call. `plan_body`
// plans the body of each branch and loop.
[[nodiscard]] ir::Program schedule_program(const ir::Graph& graph, const ir::Plan& plan,
                                           const Planner& plan_body, const TargetInfo& target);

}  // namespace tensmith::schedule
