// The row structure of a group without a contraction: its inner (within a row) and outer (across
// rows) loops and their memory strides. Without row values, each output element is a row.
#pragma once

#include "schedule/common/loop_utils.h"

namespace tensmith::schedule {

// All offsets and indices that the group computes, for merging axes. The root's is last.
std::vector<SymInt> collect_index_expressions(const ElementEmitter& emitter);

class RowAnalysis {
 public:
  explicit RowAnalysis(const ElementEmitter& emitter);

  MergedAxes merge_axes(const ir::Axes& axes) const;
  MergedAxes merge_reduction_axes(NodeId reduction) const;
  // The element count of the longest pass over a row.
  SymInt get_row_length() const;
  // The offset of the largest read that depends on any of `variables`.
  SymInt get_dominant_read_offset(const Index& variables) const;
  bool is_reduction_contiguous(NodeId reduction) const;
  // Whether the root's stores or a reduction's loads are contiguous along a row.
  bool has_contiguous_rows() const;

  // In the root's layout order, excluding axes of extent 1.
  ir::Axes outer_axes;
  ir::Axes inner_axes;

 private:
  Shape get_reduced_extents(NodeId reduction) const;

  const ElementEmitter& emitter_;
  const ir::Graph& graph_;
  const ir::FusionGroup& group_;
  std::vector<SymInt> expressions_;
  bool is_root_row_contiguous_ = false;
};

}  // namespace tensmith::schedule
