// Tells `tensmith verify` how closely two correct implementations of a model can agree.
#pragma once

#include <set>

#include "ir/graph/graph.h"

namespace tensmith::analysis {

// For each output, the low-precision types that it depends on: floats of under 32 bits that
// activations are rounded to, integers of up to 16 bits that they are quantized to, and integers of
// up to 8 bits that weights are stored in.
std::vector<std::set<std::string>> find_rounding_types(const ir::Graph& graph);

}  // namespace tensmith::analysis
