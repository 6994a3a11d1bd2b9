#include "passes/gpu/fuse_attention.h"

#include <set>

#include "ir/program/attention_pattern.h"
#include "passes/analysis/outline_region.h"
#include "passes/common/fold_constants.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

class AttentionFuser {
 public:
  AttentionFuser(const Graph& graph, int64_t max_head_dim)
      : graph_(graph),
        max_head_dim_(max_head_dim),
        users_(graph.compute_users()),
        is_constant_(find_constant_nodes(graph)) {}

  Graph run() const {
    std::map<NodeId, AttentionPattern> by_output;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto pattern =
          by_output.contains(id) ? std::nullopt : match_attention(graph_, users_, id);
      if (pattern && is_profitable(*pattern)) by_output.try_emplace(pattern->pv_matmul, *pattern);
    }
    if (by_output.empty()) return graph_;
    return replace_regions(graph_, [&](Graph& into, NodeId id, const Values& replacements) {
      const auto entry = by_output.find(id);
      return entry == by_output.end() ? Value() : add_region(into, entry->second, replacements);
    });
  }

 private:
  bool is_profitable(const AttentionPattern& pattern) const {
    // With fewer queries, separate kernels expose more parallelism.
    constexpr int64_t kMinQueries = 4;
    const Node& first = graph_[pattern.qk_matmul];
    const Node& second = graph_[pattern.pv_matmul];
    const ContractionShape scores = get_contraction_shape(graph_, first);
    const Shape head_dims = {scores.reduction[0], second.shape().back()};
    return !pattern.reductions.empty() && first.type.dtype == kFloat32 &&
           second.type.dtype == kFloat32 && !is_constant_[first.operands[1]] &&
           !is_constant_[second.operands[1]] && is_static(head_dims) &&
           std::max(head_dims[0].value(), head_dims[1].value()) <= max_head_dim_ &&
           !is_provably_less(get_element_count(scores.rows), kMinQueries);
  }

  bool is_zero_cost(NodeId id) const {
    const Node& node = graph_[id];
    return node.is<View>() || node.traits().is_index_arithmetic || match_upcast(graph_, node) ||
           get_splat_value(graph_, id);
  }

  // Whether the node cannot be fused into the epilogue of a producer.
  bool needs_separate_kernel(NodeId id) const {
    const Node& node = graph_[id];
    if (node.is<View>())
      return !node.as<View>()->inverse || needs_separate_kernel(node.operands[0]);
    if (node.is<Elementwise>()) {
      return std::ranges::all_of(node.operands, [&](NodeId operand) {
        return users_[operand].size() > 1 || needs_separate_kernel(operand);
      });
    }
    return !node.is<Contraction>();
  }

  // The pattern's nodes, plus producers used only by them, such as a causal mask.
  std::set<NodeId> collect_members(const AttentionPattern& pattern) const {
    constexpr size_t kMaxMembers = 150;
    std::set<NodeId> members(pattern.intermediates.begin(), pattern.intermediates.end());
    members.insert({pattern.qk_matmul, pattern.pv_matmul});
    std::set<NodeId> replaced = members;  // Nodes that become dead in the outer graph.
    for (auto id = members.rbegin(); id != members.rend(); ++id) {
      for (const NodeId operand : graph_[*id].operands) {
        const bool is_private =
            !graph_.is_output(operand) && std::ranges::all_of(users_[operand], [&](NodeId user) {
              return replaced.contains(user);
            });
        const bool should_include =
            is_zero_cost(operand) ||
            (is_private && members.size() < kMaxMembers && graph_[operand].is<Elementwise>() &&
             needs_separate_kernel(operand));
        if (should_include) members.insert(operand);
        if (should_include && is_private) replaced.insert(operand);
      }
    }
    return members;
  }

  // Uses the layout that the result's consumer prefers, typically with adjacent heads.
  Axes choose_output_layout(NodeId output) const {
    const Node& reader = graph_[users_[output].empty() ? output : users_[output][0]];
    const auto* view = reader.as<View>();
    if (view == nullptr || !view->inverse) return iota_vector(0, graph_[output].rank());
    const Index variables = create_index_variables(graph_[output].shape());
    return sort_axes_by_stride(ravel_index((*view->inverse)(variables), reader.shape()), variables);
  }

  Value add_region(Graph& into, const AttentionPattern& pattern, const Values& replacements) const {
    const std::set<NodeId> members = collect_members(pattern);
    const FusionRegion region{
        {members.begin(), members.end()}, pattern.qk_matmul, pattern.pv_matmul};
    // Constants stay outside, because the attention kernel does not pack them.
    TileGraph body = *outline_tile(graph_, std::vector<bool>(graph_.size()), region, {});
    return into.add(TiledRegion{.body = std::make_shared<const Graph>(std::move(body.graph)),
                                .layout = choose_output_layout(pattern.pv_matmul)},
                    select_indices(replacements, body.operands), graph_[pattern.pv_matmul].type);
  }

  const Graph& graph_;
  int64_t max_head_dim_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_constant_;
};

}  // namespace

Graph fuse_attention(const Graph& graph, int64_t max_head_dim) {
  return AttentionFuser(graph, max_head_dim).run();
}

}  // namespace tensmith::passes
