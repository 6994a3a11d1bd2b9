#include "passes/common/merge_projections.h"

#include <map>

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "passes/common/fold_constants.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ir::NodeId;

struct Projection {
  NodeId contraction;
  NodeId output;     // The matmul, or its bias addition.
  NodeId bias = -1;  // The bias vector before broadcasting, or -1.
};

class ProjectionMerger {
 public:
  explicit ProjectionMerger(const Graph& graph)
      : graph_(graph), users_(graph.compute_users()), is_constant_(find_constant_nodes(graph)) {}

  Graph run() const {
    std::map<NodeId, std::vector<Projection>> by_input;
    std::map<NodeId, NodeId> input_by_output;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto match = match_projection(id)) {
        by_input[input_by_output[match->output] = graph_[id].operands[0]].push_back(*match);
      }
    }
    std::map<NodeId, Value> merged;
    return graph_
        .rewrite([&](Graph& into, NodeId id, const Values& operands) {
          const ir::Node& node = graph_[id];
          if (node.is<ir::Contraction>()) {
            const auto group = by_input.find(node.operands[0]);
            if (group != by_input.end() && group->second.size() > 1 &&
                group->second[0].contraction == id)
              merged[group->first] = build_merged_matmul(into, operands[0], group->second);
          }
          const auto input = input_by_output.find(id);
          if (input == input_by_output.end() || !merged.contains(input->second)) return Value();
          SymInt start = 0;
          for (const Projection& earlier : by_input[input->second]) {
            if (earlier.output == id) break;
            start += graph_[earlier.output].shape().back();
          }
          return narrow(merged[input->second], node.rank() - 1, start, node.shape().back());
        })
        .rewrite();
  }

 private:
  std::optional<Projection> match_projection(NodeId id) const {
    const ir::Node& node = graph_[id];
    const auto* attrs = node.as<ir::Contraction>();
    if (attrs == nullptr || *attrs != ir::Contraction{} || !node.type.dtype.is_float() ||
        has_low_precision_rhs(graph_, node) || is_constant_[id] ||
        !is_constant_[node.operands[1]] || users_[id].empty())
      return std::nullopt;
    Projection match{id, id};
    if (const NodeId user = users_[id][0];
        users_[id].size() == 1 && graph_[user].is(ScalarOp::kAdd) && !graph_.is_output(id)) {
      const NodeId other = graph_[user].operands[graph_[user].operands[0] == id ? 1 : 0];
      if (is_broadcast_constant_row(graph_[other])) match = {id, user, graph_[other].operands[0]};
    }
    auto is_view = [&](NodeId user) { return graph_[user].is_unpadded_view(); };
    if (graph_.is_output(match.output) || !std::ranges::all_of(users_[match.output], is_view))
      return std::nullopt;
    return match;
  }

  bool is_broadcast_constant_row(const ir::Node& node) const {
    if (!node.is_unpadded_view() || !is_constant_[node.operands[0]]) return false;
    const ir::IndexMap& source = node.as<ir::View>()->source;
    return source.image == Index{source.variables.back()} &&
           graph_[node.operands[0]].shape()[0] == node.shape().back();
  }

  Value build_merged_matmul(Graph& into, Value input,
                            const std::vector<Projection>& projections) const {
    const ir::DType dtype = input.dtype();
    const Value weights =
        concat(map(projections,
                   [&](const Projection& projection) {
                     return copy_constant(graph_, graph_[projection.contraction].operands[1], into);
                   }),
               1);
    Shape shape = input.shape();
    shape.back() = weights.extent(1);
    const Value contraction = into.add(ir::Contraction{}, {input, weights}, {dtype, shape});
    if (std::ranges::all_of(projections,
                            [](const Projection& projection) { return projection.bias < 0; }))
      return contraction;
    return contraction +
           concat(map(projections,
                      [&](const Projection& projection) {
                        return projection.bias >= 0
                                   ? copy_constant(graph_, projection.bias, into)
                                   : broadcast_to(create_scalar_like(input, -0.0),
                                                  {graph_[projection.output].shape().back()});
                      }),
                  0);
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_constant_;
};

}  // namespace

Graph merge_projections(const Graph& graph) { return ProjectionMerger(graph).run(); }

}  // namespace tensmith::passes
