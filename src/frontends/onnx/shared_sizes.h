// Decides which input dimensions with the same dim_param are one size. ONNX Runtime does not
// require them to be equal, and exporters reuse names such as "sequence" for unrelated axes.
#pragma once

#include "ir/graph/graph.h"
#include "ir/graph/input_rules.h"

namespace tensmith::onnx {

struct SharedSizes {
  // Each of `variables` is to be replaced by the corresponding one of `replacements`.
  ir::Shape variables;
  ir::Shape replacements;
  // Where the replacement would reject an extent of 1 that the graph broadcasts.
  std::vector<ir::InputBroadcast> broadcasts;
};

// Every dynamic input dimension of `graph` has its own variable, named by its dim_param. Variables
// with the same name are merged if the graph requires them to be equal, or broadcasts them against
// each other, since kernels are faster without a broadcast that is decided at run time.
SharedSizes find_shared_sizes(const ir::Graph& graph);

}  // namespace tensmith::onnx
