// The analytical cost model that selects a contraction's algorithm.
#pragma once

#include "ir/graph/graph.h"
#include "target/cpu_target_info.h"

namespace tensmith::schedule::cpu {

// For a stride-1 3x3 convolution: the Winograd tile that is fastest, or 0 if none is.
int choose_winograd_tile(const ir::Graph& graph, const ir::Node& convolution,
                         const CpuTargetInfo& machine);
// False if float32 Winograd convolution is faster.
bool is_bfloat16_profitable(const ir::Graph& graph, const ir::Node& gemm,
                            const CpuTargetInfo& machine);

// The FIP tile height if the speedup exceeds the cost of equilibrating the lhs, otherwise 0.
int choose_fip_tile_rows(const ir::Graph& graph, const ir::Node& contraction,
                         const CpuTargetInfo& machine);

// Cycles summed over all threads for a chain of contractions: unfused, with one kernel each, and
// tiled, with one single-threaded task per point of `grid`.
double estimate_unfused_cycles(const ir::Graph& chain, const CpuTargetInfo& machine);
double estimate_tiled_cycles(const ir::Graph& tile_body, const ir::Shape& grid,
                             const CpuTargetInfo& machine);

}  // namespace tensmith::schedule::cpu
