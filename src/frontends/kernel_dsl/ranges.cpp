#include "frontends/kernel_dsl/ranges.h"

#include "frontends/kernel_dsl/functions.h"
#include "support/containers.h"

namespace tensmith::kernel {
namespace {

// A bit mask of the directions in which a value may change as a variable increases.
enum Monotonicity : unsigned { kConstant = 0, kIncreasing = 1, kDecreasing = 2, kNonMonotonic = 3 };

unsigned get_monotonicity(const SymInt& value, const SymInt& variable);

unsigned get_monotonicity(const ir::Atom& atom, const SymInt& variable) {
  if (atom.kind == ir::Atom::Kind::kVariable) return kIncreasing;
  const unsigned right = get_monotonicity(atom.rhs, variable);
  const bool is_min_or_max = atom.kind == ir::Atom::Kind::kMin || atom.kind == ir::Atom::Kind::kMax;
  return is_min_or_max || right == kConstant ? get_monotonicity(atom.lhs, variable) | right
                                             : kNonMonotonic;
}

unsigned get_monotonicity(const SymInt& value, const SymInt& variable) {
  if (const auto stride = get_stride_along(value, variable)) {
    if (*stride == 0) return kConstant;
    return is_provably_nonnegative(*stride)    ? kIncreasing
           : is_provably_nonnegative(-*stride) ? kDecreasing
                                               : kNonMonotonic;
  }
  unsigned monotonicity = kConstant;
  for (const ir::Term& term : value.terms()) {
    for (const ir::AtomPtr& factor : term.factors) {
      const bool uses_variable = depends_on(SymInt(factor), variable);
      const unsigned direction = uses_variable ? get_monotonicity(*factor, variable) : kConstant;
      const bool flips =
          term.coefficient < 0 && (direction == kIncreasing || direction == kDecreasing);
      monotonicity |= flips ? direction ^ kNonMonotonic : direction;
      const bool may_flip_others =
          term.factors.size() > 1 && !is_provably_nonnegative(SymInt(factor));
      if (may_flip_others && depends_on(SymInt(0, {term}), variable)) return kNonMonotonic;
    }
  }
  return monotonicity;
}

}  // namespace

std::optional<Range> compute_range(const SymInt& index, const Index& variables,
                                   const Shape& extents) {
  Index argmin(variables.size());
  Index argmax(variables.size());
  for (size_t i = 0; i < variables.size(); ++i) {
    const unsigned monotonicity = get_monotonicity(index, variables[i]);
    if (monotonicity == kNonMonotonic) return std::nullopt;
    (monotonicity == kDecreasing ? argmin : argmax)[i] = extents[i] - 1;
  }
  return Range{substitute(index, variables, argmin), substitute(index, variables, argmax)};
}

void IndexConstraints::add_condition(const Expr& condition, bool is_true_branch) {
  // The condition is a DAG that is traversed as a tree, so bound the step count.
  constexpr int kMaxSteps = 4 * ir::kMaxRank;
  std::vector<std::pair<Expr, bool>> worklist = {{condition, is_true_branch}};
  for (int step = 0; !worklist.empty() && step < kMaxSteps; ++step) {
    const Expr x = worklist.back().first;
    const bool is_true = worklist.back().second;
    worklist.pop_back();
    if (is_call(x, "invert") || is_call(x, is_true ? "and" : "or")) {
      for (const Expr& operand : x->operands)
        worklist.emplace_back(operand, is_true != is_call(x, "invert"));
      continue;
    }
    if (x->as<CallExpr>() == nullptr || x->operands.size() != 2 ||
        x->operands[0]->as<IndexExpr>() == nullptr || x->operands[1]->as<IndexExpr>() == nullptr) {
      is_complete = false;
      continue;
    }
    const SymInt difference =
        x->operands[1]->as<IndexExpr>()->value - x->operands[0]->as<IndexExpr>()->value;
    if (!is_call(x, "equal")) {
      const SymInt slack = is_call(x, "less") ? difference - 1 : difference;
      nonnegative.push_back(is_true ? slack : -slack - 1);
    } else if (is_true) {
      nonnegative.insert(nonnegative.end(), {difference, -difference});
    } else if (is_provably_nonnegative(difference) || is_provably_nonnegative(-difference)) {
      nonnegative.push_back((is_provably_nonnegative(difference) ? difference : -difference) - 1);
    } else {
      is_complete = false;
    }
  }
  is_complete = is_complete && worklist.empty();
}

bool IndexConstraints::prove_in_bounds(const SymInt& index, const SymInt& extent) const {
  auto prove_nonnegative = [&](const SymInt& value) {
    return is_provably_nonnegative(value) ||
           std::ranges::any_of(nonnegative, [&](const SymInt& constraint) {
             return is_provably_nonnegative(value - constraint);
           });
  };
  return prove_nonnegative(index) && prove_nonnegative(extent - 1 - index);
}

}  // namespace tensmith::kernel
