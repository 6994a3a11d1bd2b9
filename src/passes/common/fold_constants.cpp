#include "passes/common/fold_constants.h"

#include <map>

#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

// Results up to this size are always folded.
constexpr int64_t kSmallResultBytes = int64_t{1} << 20U;
// Allows for upcasts and for padding to full panels.
constexpr int64_t kMaxGrowthFactor = 16;

bool uses_sizes(const IndexMap& map) {
  bool found = false;
  for (const SymInt& value : map.image) {
    for_each_variable(value, [&](const AtomPtr& variable) { found |= !variable->extent; });
  }
  return found;
}

// Whether the node is constant if its operands are.
bool is_foldable(const Node& node) {
  if (!is_static(node.shape()) || !node.traits().is_foldable) return false;
  if (const auto* view = node.as<View>()) return !uses_sizes(view->source);
  if (const auto* gather = node.as<Gather>()) return !uses_sizes(gather->source);
  if (const auto* iota = node.as<Iota>()) return !uses_sizes(iota->value);
  return true;
}

int64_t get_byte_size(const Node& node) {
  return (get_element_count(node.shape()) * node.type.dtype.get_byte_size()).value();
}

// For each constant node, the size of the largest constant that it is computed from.
std::vector<std::optional<int64_t>> compute_source_bytes(const Graph& graph) {
  std::vector<std::optional<int64_t>> bytes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_foldable(node) || !std::ranges::all_of(node.operands, [&](NodeId operand) {
          return bytes[operand].has_value();
        })) {
      continue;
    }
    int64_t total = node.is<Constant>() ? get_byte_size(node) : 0;
    for (const NodeId operand : node.operands) {
      total = node.is<Concat>() ? total + *bytes[operand] : std::max(total, *bytes[operand]);
    }
    bytes[id] = total;
  }
  return bytes;
}

}  // namespace

// Source constants are passed as inputs, so that they are not copied into the compiled library.
std::vector<Constant> evaluate_constants(const Graph& graph,
                                         const std::vector<NodeId>& requested_nodes,
                                         const GraphRunner& run) {
  std::vector<bool> needed(graph.size());
  for (const NodeId id : requested_nodes) needed[id] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    for (const NodeId operand : graph[id].operands) needed[operand] = needed[operand] || needed[id];
  }
  Graph subgraph;
  Values copies(graph.size());
  std::vector<Constant> inputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!needed[id]) continue;
    subgraph.set_source_node(node.source_node);
    if (node.is<Constant>() && get_element_count(node.shape()).value() > 1) {
      copies[id] = subgraph.add_input(std::to_string(id), node.type);
      inputs.push_back(*node.as<Constant>());
    } else {
      copies[id] = subgraph.add(node.primitive, select_indices(copies, node.operands), node.type);
    }
  }
  for (const NodeId id : requested_nodes) subgraph.add_output(std::to_string(id), copies[id]);
  return run(subgraph, inputs);
}

std::vector<bool> find_constant_nodes(const Graph& graph) {
  return map(compute_source_bytes(graph), [](const auto& bytes) { return bytes.has_value(); });
}

Value copy_constant(const Graph& graph, NodeId id, Graph& into) {
  const Node& node = graph[id];
  return into.add(
      node.primitive,
      map(node.operands, [&](NodeId operand) { return copy_constant(graph, operand, into); }),
      node.type);
}

Graph fold_constants(const Graph& graph, const GraphRunner& run, FoldViews fold_views) {
  const auto sources = compute_source_bytes(graph);
  std::vector<bool> read_at_run_time(graph.size());
  std::vector<bool> is_packed(graph.size());
  for (const NamedNode& output : graph.outputs()) read_at_run_time[output.node] = true;

  std::vector<NodeId> requested_nodes;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool is_needed = read_at_run_time[id] || !node.get_bound_variables().empty();
    if (!is_needed || node.is<Constant>()) continue;
    bool should_fold =
        sources[id] &&
        get_byte_size(node) <= std::max(kSmallResultBytes, *sources[id] * kMaxGrowthFactor);
    if (should_fold && node.is<View>()) {
      const bool is_bijective = node.as<View>()->inverse && get_element_count(node.shape()) != 1;
      should_fold = fold_views == FoldViews::kYes && (is_packed[id] || is_bijective);
    }
    if (should_fold && !node.is<Iota>()) {
      requested_nodes.push_back(id);
      continue;
    }
    for (const NodeId operand : node.operands) read_at_run_time[operand] = true;
    for (const NodeId operand : get_packed_operands(node)) is_packed[operand] = true;
  }
  if (requested_nodes.empty()) return graph.rewrite();

  const std::vector<Constant> results = evaluate_constants(graph, requested_nodes, run);
  std::map<NodeId, Constant> folded;
  for (size_t i = 0; i < requested_nodes.size(); ++i) folded[requested_nodes[i]] = results[i];
  return graph
      .rewrite([&](Graph& into, NodeId id, const Values& /*operands*/) {
        const auto result = folded.find(id);
        return result == folded.end() ? Value()
                                      : into.add_constant(graph[id].type, result->second.data);
      })
      .rewrite();  // Releases the dead constants.
}

std::optional<Constant> evaluate_constant(const Graph& graph, NodeId id, const GraphRunner& run) {
  if (!compute_source_bytes(graph)[id]) return std::nullopt;
  return evaluate_constants(graph, {id}, run)[0];
}

}  // namespace tensmith::passes
