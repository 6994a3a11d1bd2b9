#include "ir/program/attention_pattern.h"

#include <set>

#include "support/containers.h"

namespace tensmith::ir {
namespace {

bool is_basic_matmul(const Node& node) {
  const auto* attrs = node.as<Contraction>();
  return attrs != nullptr && *attrs == Contraction{.batch_rank = attrs->batch_rank};
}

// Checks that an element depends only on scores of the same row.
class RowLocalityChecker {
 public:
  RowLocalityChecker(const Graph& graph, AttentionPattern& pattern)
      : graph_(graph), pattern_(pattern) {}

  bool is_row_local(NodeId id, const Index& index) {
    if (id == pattern_.qk_matmul) return index == pattern_.variables;
    if (!contains(pattern_.intermediates, id)) return true;
    const auto [entry, is_new] = indices_.try_emplace(id, index);
    if (!is_new) return entry->second == index;

    const Node& node = graph_[id];
    Index source = index;
    if (const auto* view = node.as<View>()) source = view->source(index);
    if (const auto* reduce = node.as<Reduce>()) {
      const SymInt& key = pattern_.variables.back();
      const Shape keys = {graph_[pattern_.qk_matmul].shape().back()};
      if (select_indices(graph_[node.operands[0]].shape(), reduce->axes) != keys ||
          std::ranges::any_of(
              index, [&](const SymInt& coordinate) { return depends_on(coordinate, key); })) {
        return false;
      }
      source = insert_at_axes(index, reduce->axes, {key});
      pattern_.reductions.push_back({id, source});
    }
    return std::ranges::all_of(node.operands,
                               [&](NodeId operand) { return is_row_local(operand, source); });
  }

 private:
  const Graph& graph_;
  AttentionPattern& pattern_;
  std::map<NodeId, Index> indices_;
};

}  // namespace

std::optional<AttentionPattern> match_attention(const Graph& graph,
                                                const std::vector<std::vector<NodeId>>& users,
                                                NodeId qk_matmul) {
  constexpr size_t kMaxIntermediates = 100;
  const Node& scores = graph[qk_matmul];
  if (!is_basic_matmul(scores) || graph.is_output(qk_matmul) || scores.shape().back() == 1)
    return std::nullopt;
  AttentionPattern pattern{.qk_matmul = qk_matmul,
                           .variables = create_index_variables(scores.shape())};
  std::set<NodeId> worklist(users[qk_matmul].begin(), users[qk_matmul].end());
  while (!worklist.empty() && !graph[*worklist.begin()].is<Contraction>()) {
    const NodeId id = worklist.extract(worklist.begin()).value();
    const Node& node = graph[id];
    const bool is_supported =
        node.is<Elementwise>() || node.is_unpadded_view() || node.is<Reduce>();
    if (!is_supported || graph.is_output(id) || pattern.intermediates.size() == kMaxIntermediates)
      return std::nullopt;
    pattern.intermediates.push_back(id);
    worklist.insert(users[id].begin(), users[id].end());
  }
  if (worklist.size() != 1) return std::nullopt;

  pattern.pv_matmul = *worklist.begin();
  const Node& output = graph[pattern.pv_matmul];
  const NodeId values = output.operands[1];
  if (!is_basic_matmul(output) || *output.as<Contraction>() != *scores.as<Contraction>() ||
      values == qk_matmul || contains(pattern.intermediates, values) ||
      graph[output.operands[0]].shape() != scores.shape() ||
      !RowLocalityChecker(graph, pattern).is_row_local(output.operands[0], pattern.variables)) {
    return std::nullopt;
  }
  std::ranges::sort(pattern.reductions, {}, &ElementRef::node);
  return pattern;
}

}  // namespace tensmith::ir
