#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Whether axis 0 of every input and output is a batch axis, such that each output row is the same
// function of that input row alone, for every batch size and row index. False means "not proved".
// Needs: the graph as imported, before any contraction is lowered.
bool prove_row_independence(const ir::Graph& graph);

}  // namespace tensmith::passes
