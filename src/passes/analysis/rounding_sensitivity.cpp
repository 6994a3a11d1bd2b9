#include "passes/analysis/rounding_sensitivity.h"

#include <cmath>

#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using enum ScalarOp;

// Whether a select joins two pieces of an activation function of `x`, as in where(x < 0, x * slope,
// x). The function is continuous, so the branch at the threshold is irrelevant.
bool selects_activation_piece(const Graph& graph, const Node& select, NodeId x) {
  if (!select.is(kSelect)) return false;
  const std::vector<NodeId> pieces = subrange(select.operands, 1);
  const bool has_step = std::ranges::any_of(pieces, [&](NodeId piece) {
    const auto value = get_splat_value(graph, piece);
    return value && value->to_double() != 0;
  });
  return !has_step && std::ranges::any_of(pieces, [&](NodeId piece) {
    return piece == x || contains(graph[piece].operands, x) || contains(graph[x].operands, piece);
  });
}

bool is_rounding_sensitive_comparison(const Graph& graph, const Node& node,
                                      const std::vector<NodeId>& users) {
  if (node.operands[0] == node.operands[1]) return false;  // A test for NaN.
  for (const int operand_index : {0, 1}) {
    const auto threshold = get_splat_value(graph, node.operands[operand_index]);
    if (!threshold) continue;
    if (std::isinf(threshold->to_double())) return false;
    return users.empty() || !std::ranges::all_of(users, [&](NodeId user) {
             return selects_activation_piece(graph, graph[user], node.operands[1 - operand_index]);
           });
  }
  return true;
}

bool is_discontinuous(const Graph& graph, const Node& node, const std::vector<NodeId>& users) {
  const auto* elementwise = node.as<Elementwise>();
  if (elementwise == nullptr) return node.is<Sort>();
  switch (elementwise->op) {
    case kEqual:
    case kLess:
    case kLessEqual: return is_rounding_sensitive_comparison(graph, node, users);
    case kCast: return !node.type.dtype.is_float();
    case kBitcast:
    case kRem:
    case kFloor:
    case kCeil:
    case kRound: return true;
    default: return false;
  }
}

bool can_be_exact(const Node& node) {
  constexpr ScalarOp kExactOps[] = {kCopy, kCast, kSelect, kAdd, kSub, kMul, kDiv,
                                    kMin,  kMax,  kMulAdd, kNeg, kAbs, kSqrt};
  const auto* elementwise = node.as<Elementwise>();
  return elementwise != nullptr ? contains(kExactOps, elementwise->op)
                                : !node.is_contraction_or_conv();
}

RoundingSensitivity find_sensitive_nodes(const Graph& graph, bool has_sensitive_outputs) {
  const auto users = graph.compute_users();
  const std::vector<bool> live = graph.compute_live_nodes();
  RoundingSensitivity is_sensitive(graph.size());
  auto mark_sensitive = [&](NodeId id) {
    is_sensitive[id] = graph[id].type.dtype.is_float() || graph[id].is<ControlFlow>();
  };
  for (const NamedNode& output : graph.outputs()) {
    if (has_sensitive_outputs) mark_sensitive(output.node);
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (!live[id]) continue;
    const auto bodies = get_bodies(node);
    for (const auto& body : bodies) {
      const RoundingSensitivity inner = find_sensitive_nodes(*body, is_sensitive[id]);
      const size_t first_input = node.operands.size() - body->inputs().size();
      for (size_t i = 0; i < body->inputs().size(); ++i) {
        if (inner[body->inputs()[i].node]) mark_sensitive(node.operands[first_input + i]);
      }
    }
    const bool propagates = is_sensitive[id] && bodies.empty() && can_be_exact(node);
    if (propagates || is_discontinuous(graph, node, users[id]))
      std::ranges::for_each(node.operands, mark_sensitive);
  }
  return is_sensitive;
}

Graph apply_to_graph_and_bodies(const Graph& graph, const SensitivityAwarePass& pass,
                                bool has_sensitive_outputs) {
  const RoundingSensitivity is_sensitive = find_sensitive_nodes(graph, has_sensitive_outputs);
  const Graph outer = transform_bodies(graph, [&](NodeId owner, const Graph& body) {
    return apply_to_graph_and_bodies(body, pass, is_sensitive[owner]);
  });
  return pass(outer, find_sensitive_nodes(outer, has_sensitive_outputs));
}

}  // namespace

Graph apply_with_sensitivity(const Graph& graph, const SensitivityAwarePass& pass) {
  return apply_to_graph_and_bodies(graph, pass, false);
}

}  // namespace tensmith::passes
