// The cost model for a contraction's register tile and task partitioning.
#pragma once

#include "ir/graph/graph.h"
#include "target/cpu_target_info.h"

namespace tensmith::schedule::cpu {

struct Tiling {
  int rows;
  int vectors;
  int lanes;
  int64_t tiles_per_task;  // The maximum number of row tiles of one panel in a task.
  // A panel packed for wider registers is processed in slices of `vectors` vectors.
  int slices = 1;

  int get_slice_width() const { return vectors * lanes; }
  int get_panel_width() const { return slices * get_slice_width(); }
};

// The tile height if the contraction uses the fast inner product (FIP), which determines the lhs
// layout.
int choose_fip_rows(const ir::Graph& graph, const ir::Node& contraction,
                    const CpuTargetInfo& machine);

int choose_panel_width(const ir::Graph& graph, const ir::Node& contraction,
                       const CpuTargetInfo& machine);

// Requires a contraction whose rhs is packed in panels.
Tiling choose_tiling(const ir::Graph& graph, const ir::Node& contraction,
                     const CpuTargetInfo& machine);

}  // namespace tensmith::schedule::cpu
