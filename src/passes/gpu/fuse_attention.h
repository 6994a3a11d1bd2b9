#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Outlines each attention pattern, with its scales and masks, into a TiledRegion without tiled
// axes; the GPU kernel does the tiling. The scores are never written to global memory. Patterns
// with a head dimension above `max_head_dim` are skipped.
// Needs: folded constants.
[[nodiscard]] ir::Graph fuse_attention(const ir::Graph& graph, int64_t max_head_dim);

}  // namespace tensmith::passes
