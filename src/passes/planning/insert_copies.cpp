#include "passes/planning/insert_copies.h"

#include <set>

#include "ir/graph/external_results.h"
#include "support/containers.h"

namespace tensmith::passes {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace {

// For each Concat, the last earlier node that binds a variable of its shape, or -1. Its memory can
// be allocated only after that one.
std::vector<NodeId> find_last_size_bindings(const Graph& graph) {
  std::vector<std::pair<SymInt, NodeId>> bindings;
  std::vector<NodeId> last_bindings(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const SymInt& variable : node.get_bound_variables()) bindings.emplace_back(variable, id);
    if (!node.is<Concat>() || is_static(node.shape())) continue;
    for (const auto& [variable, binding] : bindings) {
      for (const SymInt& extent : node.shape()) {
        if (depends_on(extent, variable)) last_bindings[id] = binding;
      }
    }
  }
  return last_bindings;
}

}  // namespace

Graph insert_copies(const Graph& graph) {
  std::vector<bool> must_be_contiguous(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId operand : get_packed_operands(node)) must_be_contiguous[operand] = true;
    if (node.is<External>()) must_be_contiguous[id] = true;
    if (!node.is_host_op() && !node.is<External>()) continue;
    for (const NodeId operand : node.operands) must_be_contiguous[operand] = true;
  }
  std::set<NodeId> has_storage;
  auto copy_if_aliased = [&](Value value, NodeId old) {
    const bool is_fixed = value.node().traits().has_fixed_storage || must_be_contiguous[old];
    return is_fixed || !has_storage.insert(value.id()).second ? value.graph().add_copy(value)
                                                              : value;
  };
  const std::vector<NodeId> last_bindings = find_last_size_bindings(graph);
  // The first node that writes into each node's memory.
  std::vector<NodeId> first_writers = iota_vector(0, graph.size());
  Graph result = graph.rewrite([&](Graph& into, NodeId id, Values operands) {
    const Node& node = graph[id];
    for (size_t i = 0, aliased_count = node.get_aliased_operands().size(); i < aliased_count; ++i) {
      const NodeId aliased = node.operands[i];
      // A Scatter overwrites its data operand, so that must have no other reader. An operand also
      // cannot be computed into a result that is not yet allocated.
      if (node.is<Scatter>() || first_writers[aliased] <= last_bindings[id]) {
        operands[i] = into.add_copy(operands[i]);
      } else {
        operands[i] = copy_if_aliased(operands[i], aliased);
        first_writers[id] = std::min(first_writers[id], first_writers[aliased]);
      }
    }
    return into.add(node.primitive, operands, node.type);
  });
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Value output(result, result.outputs()[i].node);
    // Outputs are contiguous, so an external call can write them in place.
    if (is_external_result(result, output.node()) && has_storage.insert(output.id()).second)
      continue;
    result.replace_output(i, copy_if_aliased(output, graph.outputs()[i].node));
  }
  return result;
}

}  // namespace tensmith::passes
