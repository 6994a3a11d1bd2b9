// Compiles graphs whose ranks depend on run-time values, although every tensor of the IR has a
// static rank. A node that needs such a value is converted once for each case of it, and so are the
// nodes that depend on it, until the cases' results have compatible types again.
#pragma once

#include <list>

#include "frontends/onnx/values.h"

namespace tensmith::onnx {

class Scope;

// Thrown by a converter that must be run once for each value of `condition`, which is 0 or 1.
struct CaseSplit {
  ir::SymInt condition;
  // The value to support if a model cannot support both. Empty if neither is a safe default.
  std::optional<bool> expected_value;
  std::string tensor_name;  // The tested tensor, for error messages.
};

struct Assumption {
  ir::SymInt condition;
  bool value;
};

// 1 if `lhs` equals `rhs`, else 0, as the same expression that the Equal operator produces.
ir::SymInt build_equality(ir::Graph& graph, const ir::SymInt& lhs, const ir::SymInt& rhs);

struct CaseGroup;

// Converts the nodes of one scope. It defers each node that depends on a CaseSplit to a group, so
// independent splits add to the compile time and do not multiply it.
class CaseSplitter {
 public:
  // With `propagates_splits`, a split on sizes of the enclosing graph is thrown to the caller.
  explicit CaseSplitter(Scope& scope, bool propagates_splits = false);
  CaseSplitter(const CaseSplitter&) = delete;
  CaseSplitter& operator=(const CaseSplitter&) = delete;
  ~CaseSplitter();

  // `index` is an entry of the scope's NodeOrder, and increases from call to call.
  void convert_node(size_t index);
  // Drops the cases in which an output of the body has another rank than in the expected case.
  void require_static_output_ranks();
  // Emits the deferred nodes, and defines those of their results that are live at `next_index`.
  void emit_groups(size_t next_index);

 private:
  std::list<CaseGroup> extract_groups_used_by(size_t index);
  void defer_or_emit(CaseGroup group, size_t next_index);
  void emit_group(const CaseGroup& group, size_t next_index);

  Scope& scope_;
  bool propagates_splits_;
  std::list<CaseGroup> groups_;
};

}  // namespace tensmith::onnx
