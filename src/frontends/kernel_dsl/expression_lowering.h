// Lowers expressions to graph IR primitives. A read becomes a view if it is in bounds by proof or
// by a shape assertion, and otherwise a bounds-checked Gather.
#pragma once

#include <deque>

#include "frontends/kernel_dsl/indexed_value.h"
#include "frontends/kernel_dsl/ranges.h"

namespace tensmith::kernel {

using TensorValues = std::function<ir::Value(const TensorPtr&)>;

// The state for lowering one stage.
struct LoweringContext {
  ir::Graph& graph;
  TensorValues get_tensor_value;
  ir::Graph& assert_graph = graph;  // Receives shape assertions; it is outside all loops.
  bool match_contractions = true;
  // Inside a loop body, one index variable is replaced by the iteration variable.
  Index fixed_variables;
  Index fixed_values;
  // Inside a Nest, its loops evaluate these expressions and provide the result as `carried`.
  Exprs carried_expressions;
  IndexedValue carried;
};

class ExpressionLowering {
 public:
  explicit ExpressionLowering(LoweringContext context) : context_(std::move(context)) {}

  // Returns a tensor with one axis for each of `variables`; see create_indexed_view.
  ir::Value lower_over_variables(const Expr& x, const Index& variables) {
    return lower_over_variables(x, variables, nullptr);
  }
  // The terms of the carried reduction; set once that reduction has been lowered.
  const IndexedValue& carried_terms() const { return carried_terms_; }

 private:
  // One branch of a SelectExpr. Its reads are active only where all enclosing conditions hold.
  struct Guard {
    Expr condition;
    bool is_true_branch;
    const Guard* outer;
    IndexConstraints constraints;
  };

  ir::Value lower_over_variables(const Expr& x, const Index& variables, const Guard* guard);
  // The variables of the IndexedValue of `x`.
  Index get_guarded_variables(const Expr& x, const Guard* guard);
  IndexedValue lower_cached(const Expr& x, const Guard* guard);
  IndexedValue lower_expression(const Expr& x, const Guard* guard);
  ir::Value lower_elementwise(const Expr& x, const Index& variables,
                              const std::vector<const Guard*>& guards);
  std::vector<const Guard*> get_operand_guards(const Expr& x, const Guard* guard);

  IndexedValue lower_read(const Expr& x, const Guard* guard);
  IndexedValue lower_gather(const Expr& x, const ir::Axes& axes, const Guard* guard);
  std::optional<IndexedValue> match_padding(const Expr& x);
  bool try_add_bounds_assert(const Expr& x, int axis);
  Index get_read_indices(const Expr& x) const;
  SymInt substitute_fixed(const SymInt& index) const;

  IndexedValue lower_reduction(const Expr& x, const Guard* guard);

  LoweringContext context_;
  IndexedValue carried_terms_;
  std::deque<Guard> guards_;
  std::map<std::pair<const Expression*, const Guard*>, IndexedValue> cache_;
};

// Asserts that extents such as n - 2 are nonnegative.
void assert_nonnegative_extents(ir::Graph& graph, const AxisList& axes);

}  // namespace tensmith::kernel
