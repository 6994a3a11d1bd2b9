#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Returns the panel width for a contraction, or 0 to leave it unpacked.
using PanelChooser = std::function<int(const ir::Graph&, const ir::Node& contraction)>;

// Packs the rhs of each contraction into panels, in the microkernel's access order. The packing is
// a view: constant folding evaluates it for weights, and a kernel for other operands.
// Needs: lowered convolutions.
[[nodiscard]] ir::Graph pack_operands(const ir::Graph& graph,
                                      const PanelChooser& choose_panel_width);

}  // namespace tensmith::passes
