#pragma once

#include <functional>

#include "ir/graph/graph.h"

namespace tensmith::passes {

struct TilingCostModel {
  // Total cycles over all threads when the graph runs kernel by kernel.
  std::function<double(const ir::Graph&)> estimate_untiled;
  // Total cycles when the graph runs single-threaded once per index of `grid`.
  std::function<double(const ir::Graph&, const ir::Shape& grid)> estimate_tiled;
  int64_t max_weight_bytes;  // Each tile reads all weights of its region.
};

// Tiles and fuses chains of contractions (attention, MLP, inverted residual) by row blocks, so that
// intermediates stay in one core's cache.
// Needs: convolutions not yet lowered, so that the algorithm is selected for the tile size.
[[nodiscard]] ir::Graph tile_and_fuse(const ir::Graph& graph, const TilingCostModel& costs);

}  // namespace tensmith::passes
