#include "analysis/rounding_types.h"

#include "support/containers.h"

namespace tensmith::analysis {
namespace {

bool is_low_precision(const ir::Graph& graph, const ir::Node& node, bool is_activation) {
  const ir::DType dtype = node.type.dtype;
  if (!is_activation) return dtype.is_integer() && dtype.bits <= 8 && node.rank() >= 2;
  if (dtype.is_float()) return dtype.is_storage_only();
  return dtype.is_integer() && dtype.bits <= 16 && node.is(ir::ScalarOp::kCast) &&
         graph[node.operands[0]].type.dtype.is_float();
}

}  // namespace

std::vector<std::set<std::string>> find_rounding_types(const ir::Graph& graph) {
  std::vector<std::set<std::string>> types(graph.size());
  std::vector<bool> is_activation(graph.size());
  for (const ir::NamedNode& input : graph.inputs()) is_activation[input.node] = true;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    for (const ir::NodeId operand : node.operands) {
      if (is_activation[operand]) is_activation[id] = true;
      types[id].insert(types[operand].begin(), types[operand].end());
    }
    if (const auto* control = node.as<ir::ControlFlow>()) {
      for (const auto& body : control->bodies) {
        for (auto& body_types : find_rounding_types(*body)) types[id].merge(body_types);
      }
    } else if (is_low_precision(graph, node, is_activation[id])) {
      types[id].insert(to_string(node.type.dtype));
    }
  }
  return map(graph.outputs(), [&](const ir::NamedNode& output) { return types[output.node]; });
}

}  // namespace tensmith::analysis
