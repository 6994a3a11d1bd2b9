// Constant folding by compilation: the input-independent subgraph is compiled and executed like a
// model. This supports every primitive, runs at native speed and rounds as at run time.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph/graph.h"

namespace tensmith::passes {

// Compiles a graph for the host, runs it on `inputs` and returns its outputs.
using GraphRunner = std::function<std::vector<ir::Constant>(
    const ir::Graph& graph, const std::vector<ir::Constant>& inputs)>;

enum class FoldViews { kNo, kYes };

// Replaces constant subgraphs by their values, unless a value is much larger than its sources.
// Folding views only in the last invocation copies each weight once instead of once per pass.
[[nodiscard]] ir::Graph fold_constants(const ir::Graph& graph, const GraphRunner& run,
                                       FoldViews fold_views);

// Whether each node depends on no input and on no dynamic size.
std::vector<bool> find_constant_nodes(const ir::Graph& graph);
// Evaluates the constant nodes `requested_nodes` in one execution.
std::vector<ir::Constant> evaluate_constants(const ir::Graph& graph,
                                             const std::vector<ir::NodeId>& requested_nodes,
                                             const GraphRunner& run);
// Clones the constant node `id` and its transitive operands into `into`.
ir::Value copy_constant(const ir::Graph& graph, ir::NodeId id, ir::Graph& into);

// Returns nullopt if the node depends on an input or on a dynamic size.
std::optional<ir::Constant> evaluate_constant(const ir::Graph& graph, ir::NodeId id,
                                              const GraphRunner& run);

}  // namespace tensmith::passes
