#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Inserts the copies that buffer aliasing requires. Outputs are computed in place in the caller's
// buffer, and Concat operands in their slice of the result. Inputs, constants, results, values that
// must be contiguous and values with two destinations cannot be, so they are copied.
// Guarantees: every value has exactly one storage location.
[[nodiscard]] ir::Graph insert_copies(const ir::Graph& graph);

}  // namespace tensmith::passes
