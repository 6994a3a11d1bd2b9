#include "passes/common/offload.h"

#include <map>

#include "ops/core/shape_ops.h"
#include "passes/common/fold_constants.h"
#include "runtime/model/offloads.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::passes {
namespace {

using ir::Axes;
using ir::NodeId;
using IntList = std::vector<int64_t>;

// For a transpose or broadcast, the result axis of each operand axis.
std::optional<IntList> match_axis_mapping(const ir::Graph& graph, const ir::Node& node) {
  if (!node.is_unpadded_view()) return std::nullopt;
  const ir::IndexMap& source = node.as<ir::View>()->source;
  const ir::Shape& extents = graph[node.operands[0]].shape();
  IntList axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    const int64_t axis =
        std::ranges::find(source.variables, source.image[i]) - source.variables.begin();
    if (extents[i] != 1 && (axis == node.rank() || node.shape()[axis] != extents[i]))
      return std::nullopt;
    axes.push_back(extents[i] == 1 ? -1 : axis);
  }
  return axes;
}

// For spatial zero padding, the leading and trailing amounts for each spatial axis.
std::optional<std::pair<IntList, IntList>> match_zero_padding(const ir::Graph& graph,
                                                              const ir::Node& node) {
  if (!node.is_padding() || graph[node.operands[0]].rank() != node.rank() ||
      get_splat_value(graph, node.operands[1]) != ir::Scalar{node.type.dtype}) {
    return std::nullopt;
  }
  const ir::IndexMap& source = node.as<ir::View>()->source;
  std::pair<IntList, IntList> amounts;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const ir::SymInt before = source.variables[axis] - source.image[axis];
    const ir::SymInt after = node.shape()[axis] - graph[node.operands[0]].shape()[axis] - before;
    if (!ir::is_static({before, after}) || before.value() < 0 || after.value() < 0 ||
        (axis < 2 && before + after != 0)) {
      return std::nullopt;
    }
    if (axis < 2) continue;
    amounts.first.push_back(before.value());
    amounts.second.push_back(after.value());
  }
  return amounts;
}

// A graph in the structures of tensmith/backend.h.
class BackendGraphView {
 public:
  explicit BackendGraphView(const ir::Graph& graph)
      : graph_(graph), nodes_(graph.size()), storage_(graph.size()) {
    const auto users = graph.compute_users();
    const std::vector<bool> is_constant = passes::find_constant_nodes(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      describe_node(id);
      nodes_[id].user_count = static_cast<int>(users[id].size()) + (graph.is_output(id) ? 1 : 0);
      nodes_[id].is_constant = is_constant[id] ? 1 : 0;
    }
  }

  const TensmithNode& operator[](NodeId id) const { return nodes_[id]; }
  std::optional<NodeId> find_node_id(const TensmithNode* node) const {
    const auto it = std::ranges::find(nodes_, node, [](const auto& each) { return &each; });
    return it == nodes_.end() ? std::nullopt : std::optional<NodeId>(it - nodes_.begin());
  }

 private:
  struct NodeStorage {
    std::string operation;
    std::vector<const TensmithNode*> operands;
    std::vector<std::pair<const char*, IntList>> values;
    std::vector<TensmithAttribute> attributes;
    IntList shape;
    double uniform = 0;
  };

  void describe_node(NodeId id) {
    const ir::Node& node = graph_[id];
    NodeStorage& storage = storage_[id];
    std::vector<NodeId> operands = node.operands;
    storage.operation = get_primitive_name(node);
    if (const auto* form = node.as<ir::Convolution>()) {
      const auto padding = match_zero_padding(graph_, graph_[operands[0]]);
      if (padding) operands[0] = graph_[operands[0]].operands[0];
      const IntList zeros(form->strides.size());
      storage.values = {{"strides", form->strides},
                        {"dilations", form->dilations},
                        {"groups", {form->groups}},
                        {"pad_before", padding ? padding->first : zeros},
                        {"pad_after", padding ? padding->second : zeros}};
    } else if (const auto* contraction = node.as<ir::Contraction>();
               contraction != nullptr &&
               *contraction == ir::Contraction{.batch_rank = contraction->batch_rank}) {
      storage.operation = "matmul";
      storage.values = {{"batch_rank", {contraction->batch_rank}}};
    } else if (const auto axes = match_axis_mapping(graph_, node)) {
      storage.operation = "arrange";
      storage.values = {{"axes", *axes}};
    }
    storage.operands =
        map(operands, [&](NodeId operand) { return &std::as_const(nodes_)[operand]; });
    storage.attributes = map(storage.values, [](const auto& named) {
      return TensmithAttribute{named.first, std::ssize(named.second), named.second.data()};
    });
    storage.shape = map(node.shape(), [](const ir::SymInt& extent) {
      return extent.is_constant() ? extent.value() : -1;
    });
    const auto uniform = get_splat_value(graph_, id);
    if (uniform) storage.uniform = uniform->to_double();
    nodes_[id] = {.struct_bytes = sizeof(TensmithNode),
                  .operation = storage.operation.c_str(),
                  .operand_count = std::ssize(storage.operands),
                  .operands = storage.operands.data(),
                  .attribute_count = std::ssize(storage.attributes),
                  .attributes = storage.attributes.data(),
                  .dtype = {static_cast<uint8_t>(node.type.dtype.kind), node.type.dtype.bits, 1},
                  .rank = node.rank(),
                  .shape = storage.shape.data(),
                  .uniform = uniform ? &storage.uniform : nullptr};
  }

  const ir::Graph& graph_;
  std::vector<TensmithNode> nodes_;
  std::vector<NodeStorage> storage_;
};

struct Claim {
  std::vector<NodeId> inputs;
  std::vector<Axes> orders;  // Of the inputs, and then of the result.
  std::string serialized_config;
  std::vector<std::string> source_nodes;
};

// A backend is third-party code, so its claims are validated.
Claim validate_claim(const TensmithClaim& backend_claim, const ir::Graph& graph,
                     const BackendGraphView& view, NodeId result, const std::string& backend) {
  auto check_claim = [&](bool condition, const char* rule) {
    if (!condition)
      throw_invalid_input("backend {} returned an invalid claim for {}: {}", backend,
                          graph[result].source_node, rule);
  };
  auto get_axis_order = [&](NodeId id, const int64_t* order) {
    const Axes identity = iota_vector(0, graph[id].rank());
    Axes axes = order == nullptr ? identity : Axes(order, order + identity.size());
    check_claim(std::ranges::is_permutation(axes, identity),
                "order must be a permutation of the axes");
    return axes;
  };
  check_claim(backend_claim.recipe != nullptr, "recipe must not be NULL");
  Claim claim{.serialized_config = backend_claim.recipe};
  for (const TensmithClaimedTensor& input :
       std::span(backend_claim.inputs, backend_claim.input_count)) {
    const NodeId id = view.find_node_id(input.node).value_or(result);
    check_claim(id < result && !graph[id].is_host_op(),
                "inputs must be tensors that precede the claimed node");
    claim.inputs.push_back(id);
    claim.orders.push_back(get_axis_order(id, input.order));
  }
  claim.orders.push_back(get_axis_order(result, backend_claim.result_order));

  std::vector<bool> is_covered(result + 1);
  is_covered[result] = true;
  for (NodeId id = result; id >= 0; --id) {
    if (!is_covered[id] || contains(claim.inputs, id) || view[id].is_constant != 0) continue;
    const ir::Node& node = graph[id];
    if (!contains(claim.source_nodes, node.source_node))
      claim.source_nodes.insert(claim.source_nodes.begin(), node.source_node);
    for (const NodeId operand : node.operands) is_covered[operand] = true;
  }
  return claim;
}

ir::Graph offload_to_backend(const ir::Graph& graph, const std::string& name,
                             const std::string& precision, Placements& placements) {
  const TensmithBackend backend = runtime::find_backend(name);
  const BackendGraphView view(graph);
  std::map<NodeId, Claim> claims;
  std::vector<bool> is_needed(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (!is_needed[id] && !graph.is_output(id) && !node.is_host_op()) continue;
    const bool is_offered = view[id].is_constant == 0 && !node.operands.empty() &&
                            !node.is_host_op() && !node.is<ir::Result>() &&
                            !node.is<ir::External>();
    const TensmithClaim* claim = is_offered ? backend.claim(&view[id], precision.c_str()) : nullptr;
    if (claim != nullptr) claims[id] = validate_claim(*claim, graph, view, id, name);
    for (const NodeId operand : claim != nullptr ? claims[id].inputs : node.operands)
      is_needed[operand] = true;
  }

  // A claim's inputs can be indirect operands, so all replacements are recorded.
  ir::Values replacements(graph.size());
  auto replace_node = [&](ir::Graph& into, NodeId id, const ir::Values& operands) {
    const ir::Node& node = graph[id];
    for (size_t i = 0; i < operands.size(); ++i) replacements[node.operands[i]] = operands[i];
    const auto it = claims.find(id);
    if (it == claims.end()) return ir::Value();
    const Claim& claim = it->second;
    const auto inputs = map(iota_vector(0, claim.inputs.size()), [&](int i) {
      if (!replacements[claim.inputs[i]])
        throw_invalid_input(
            "backend {} returned an invalid claim for {}: the node does not depend on input {}",
            name, node.source_node, i);
      return ops::transpose(replacements[claim.inputs[i]], claim.orders[i]);
    });
    for (auto& [source_node, backend_name] : placements) {
      if (contains(claim.source_nodes, source_node)) backend_name = name;
    }
    const Axes& order = claim.orders.back();
    Axes inverse_order(order.size());
    for (size_t axis = 0; axis < order.size(); ++axis)
      inverse_order[order[axis]] = static_cast<int>(axis);
    into.set_source_node(join(claim.source_nodes, ", "));
    return ops::transpose(into.add(ir::External{.backend = name,
                                                .serialized_config = claim.serialized_config,
                                                .source_nodes = claim.source_nodes},
                                   inputs, {node.type.dtype, select_indices(node.shape(), order)}),
                          inverse_order);
  };
  return graph.rewrite(replace_node).rewrite();
}

}  // namespace

ir::Graph offload_subgraphs(const ir::Graph& graph, const std::vector<std::string>& backends,
                            const std::string& precision, Placements& placements) {
  const std::vector<bool> live = graph.compute_live_nodes();
  const std::vector<bool> is_constant = passes::find_constant_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (live[id] && !is_constant[id] && !node.operands.empty() &&
        (placements.empty() || placements.back().first != node.source_node)) {
      placements.emplace_back(node.source_node, "");
    }
  }
  ir::Graph result = graph;
  for (const std::string& name : backends)
    result = offload_to_backend(result, name, precision, placements);
  return result;
}

}  // namespace tensmith::passes
