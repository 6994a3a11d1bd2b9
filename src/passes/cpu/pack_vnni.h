#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Packs the low-precision rhs of each contraction along K into 32-bit words (VNNI layout), so that
// each 32-bit vector lane holds one column, as for float32.
// Needs: lowered convolutions.
// Guarantees: every contraction with a low-precision rhs has a packed dtype.
[[nodiscard]] ir::Graph pack_vnni(const ir::Graph& graph);

}  // namespace tensmith::passes
