// A binary decision tree over the cases of a group of nodes. Each leaf holds a trial conversion of
// the nodes, which infers their result types in that case and is never emitted.
#pragma once

#include "frontends/onnx/scope.h"

namespace tensmith::onnx {

using NodeIndices = std::vector<size_t>;

// A scope with its own graph, nested in `outer`.
struct TrialConversion {
  TrialConversion(const Scope& outer, const std::vector<Assumption>& assumptions)
      : region(outer.get_graph(), operands), scope(outer.create_case_scope(&region, assumptions)) {}

  Values operands;
  ops::BodyBuilder region;
  Scope scope;
};

struct CaseTree {
  const CaseTree& get_child(bool value) const { return children[value ? 1 : 0]; }
  bool has_valid_leaf() const;
  // The leaves that have a trial conversion, the expected one first.
  std::vector<CaseTree*> get_valid_leaves();
  // The error of the expected leaf, for a tree without a valid one.
  const std::string& get_error() const;
  void invalidate_leaf(std::string reason);

  std::vector<Assumption> assumptions;  // On the path from the root.
  bool is_expected = true;              // No assumption contradicts a split's expected_value.

  // An inner node has a split and two children, a valid leaf a trial, and an invalid leaf an error.
  std::optional<CaseSplit> split;
  std::vector<CaseTree> children;
  std::unique_ptr<TrialConversion> trial;
  std::string error;
};

// Converts `nodes` from `first_new_index` on in each valid leaf, and splits leaves as needed.
// Returns false, and leaves `tree` incomplete, if several nodes together have too many cases. The
// cases of a single node are truncated instead: those past the limit become invalid.
bool extend_case_tree(CaseTree& tree, const Scope& outer, const NodeIndices& nodes,
                      size_t first_new_index);

// `value` with 1 in place of each size that `assumptions` equate to 1.
SymInt substitute_unit_sizes(ir::Graph& graph, const SymInt& value,
                             const std::vector<Assumption>& assumptions);

}  // namespace tensmith::onnx
