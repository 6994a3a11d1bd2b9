#include "schedule/common/row_analysis.h"

#include "support/containers.h"

namespace tensmith::schedule {

std::vector<SymInt> collect_index_expressions(const ElementEmitter& emitter) {
  const ir::FusionGroup& group = emitter.group();
  std::vector<SymInt> expressions = group.exposed_indices;
  for (const ir::ElementRef& read : group.reads) {
    expressions.push_back(emitter.get_storage(read.node).compute_offset(read.index));
  }
  expressions.push_back(emitter.get_storage(group.root).compute_offset(group.root_index));
  return expressions;
}

RowAnalysis::RowAnalysis(const ElementEmitter& emitter)
    : emitter_(emitter),
      graph_(emitter.graph()),
      group_(emitter.group()),
      expressions_(collect_index_expressions(emitter)) {
  for (const int axis : sort_axes_by_stride(expressions_.back(), group_.variables)) {
    if (group_.extents[axis] == 1) continue;
    is_root_row_contiguous_ = group_.row_axes && !contains(*group_.row_axes, axis);
    (is_root_row_contiguous_ ? inner_axes : outer_axes).push_back(axis);
  }
}

MergedAxes RowAnalysis::merge_axes(const ir::Axes& axes) const {
  return {group_.variables, group_.extents, axes, expressions_};
}

MergedAxes RowAnalysis::merge_reduction_axes(NodeId reduction) const {
  const Index& variables = group_.inner_variables.at(reduction);
  return {variables, get_reduced_extents(reduction),
          sort_axes_by_stride(get_dominant_read_offset(variables), variables), expressions_};
}

Shape RowAnalysis::get_reduced_extents(NodeId reduction) const {
  const ir::Node& node = graph_[reduction];
  return select_indices(graph_[node.operands[0]].shape(), node.as<ir::Reduce>()->axes);
}

SymInt RowAnalysis::get_row_length() const {
  SymInt longest = get_element_count(select_indices(group_.extents, inner_axes));
  for (const auto& [id, variables] : group_.inner_variables) {
    const SymInt reduced = get_element_count(get_reduced_extents(id));
    if (get_size_hint(reduced) > get_size_hint(longest)) longest = reduced;
  }
  return longest;
}

SymInt RowAnalysis::get_dominant_read_offset(const Index& variables) const {
  SymInt offset = 0;
  int64_t largest = 0;
  for (const ir::ElementRef& read : group_.reads) {
    const SymInt candidate = emitter_.get_storage(read.node).compute_offset(read.index);
    const int64_t size = get_size_hint(get_element_count(graph_[read.node].shape()));
    auto is_offset_variable = [&](const SymInt& variable) {
      return depends_on(candidate, variable);
    };
    if (size <= largest || std::ranges::none_of(variables, is_offset_variable)) continue;
    largest = size;
    offset = candidate;
  }
  return offset;
}

bool RowAnalysis::is_reduction_contiguous(NodeId reduction) const {
  constexpr int64_t kMinContiguousExtent = 8;
  const Index& variables = group_.inner_variables.at(reduction);
  const SymInt offset = get_dominant_read_offset(variables);
  auto is_contiguous = [&](const SymInt& variable) {
    return get_stride_along(offset, variable) == 1;
  };
  return std::ranges::any_of(variables, is_contiguous) &&
         get_size_hint(merge_reduction_axes(reduction).extents().back()) >= kMinContiguousExtent;
}

bool RowAnalysis::has_contiguous_rows() const {
  return outer_axes.empty() || is_root_row_contiguous_ ||
         std::ranges::any_of(group_.inner_variables, [&](const auto& entry) {
           return is_reduction_contiguous(entry.first);
         });
}

}  // namespace tensmith::schedule
