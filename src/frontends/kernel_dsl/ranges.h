// Range analysis of index expressions.
#pragma once

#include "frontends/kernel_dsl/expression.h"

namespace tensmith::kernel {

struct Range {
  SymInt min_value;
  SymInt max_value;
};

// The exact range of `index` for `variables` in [0, extents), with nonzero extents. Returns nullopt
// unless `index` is monotonic in each variable.
std::optional<Range> compute_range(const SymInt& index, const Index& variables,
                                   const Shape& extents);

// The constraints on indices that a condition implies.
struct IndexConstraints {
  std::vector<SymInt> nonnegative;
  bool is_complete = true;  // Whether they are equivalent to the condition.

  // Adds the constraints implied by `condition == is_true_branch`.
  void add_condition(const Expr& condition, bool is_true_branch);
  bool prove_in_bounds(const SymInt& index, const SymInt& extent) const;
};

}  // namespace tensmith::kernel
