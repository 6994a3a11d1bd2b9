#include "passes/common/elide_rounding.h"

#include "ops/core/elementwise.h"
#include "passes/common/fold_constants.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ir::NodeId;

bool is_implicit_cast(const ir::Node& node) {
  return node.is<ir::Elementwise>() && node.as<ir::Elementwise>()->is_implicit_cast;
}

std::vector<bool> find_gemm_operands(const Graph& graph) {
  std::vector<bool> is_operand(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (!node.is_contraction_or_conv() && !(is_operand[id] && node.is<ir::View>())) continue;
    for (const NodeId operand : node.operands) is_operand[operand] = true;
  }
  return is_operand;
}

// The float32 form of a node that moves unrounded elements; empty for any other node.
Value propagate_unrounded(const ir::Node& node, Values operands, const Values& unrounded,
                          const std::vector<bool>& is_constant) {
  const bool is_concat_or_scatter = node.is<ir::Concat>() || node.is<ir::Scatter>();
  if (!is_concat_or_scatter && !node.is<ir::View>() && !node.is<ir::Gather>() &&
      !node.is(ScalarOp::kSelect))
    return {};
  if (std::ranges::none_of(node.operands, [&](NodeId id) { return bool(unrounded[id]); }))
    return {};
  for (size_t i = 0; i < operands.size(); ++i) {
    const NodeId id = node.operands[i];
    if (operands[i].dtype() != node.type.dtype) continue;
    // Appending to a 16-bit KV cache must not make a float32 copy of it.
    if (is_concat_or_scatter && !unrounded[id] && !is_constant[id]) return {};
    operands[i] = unrounded[id] ? unrounded[id] : cast(operands[i], ir::kFloat32);
  }
  return operands[0].graph().add(node.primitive, operands, {ir::kFloat32, node.shape()});
}

}  // namespace

Graph elide_rounding(const Graph& graph, const std::vector<DType>& gemm_dtypes) {
  auto is_implicit = [&](NodeId id) { return is_implicit_cast(graph[id]); };
  if (std::ranges::none_of(iota_vector(0, graph.size()), is_implicit)) return graph;
  const auto users = graph.compute_users();
  const std::vector<bool> is_gemm_operand = find_gemm_operands(graph);
  const std::vector<bool> is_constant = find_constant_nodes(graph);
  Values unrounded(graph.size());
  return graph.rewrite([&](Graph& into, NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    if (!node.is(ScalarOp::kCast)) {
      unrounded[id] = propagate_unrounded(node, operands, unrounded, is_constant);
      return Value();
    }
    Value source = unrounded[node.operands[0]];
    if (!source || (is_gemm_operand[id] && contains(gemm_dtypes, operands[0].dtype())))
      source = operands[0];
    const bool is_elidable =
        is_implicit(id) || (!users[id].empty() && std::ranges::all_of(users[id], is_implicit));
    if (is_elidable && node.type.dtype.is_storage_only())
      unrounded[id] = cast(source, ir::kFloat32);
    if (source.dtype() == node.type.dtype) return source;
    return into.add(ir::Elementwise{ScalarOp::kCast}, {source}, node.type);
  });
}

}  // namespace tensmith::passes
