// Proves that a SymInt is nonnegative by replacing one atom at a time with a bound that cannot
// increase the value, until every term is trivially nonnegative.
#include "ir/sym/sym_int.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using Kind = Atom::Kind;

class Prover {
 public:
  bool prove_nonnegative(const SymInt& value) {
    if (value.is_constant()) return value.value() >= 0;
    if (--remaining_steps_ < 0) return false;
    if (value.constant_part() >= 0 && std::ranges::all_of(value.terms(), [&](const Term& term) {
          return term.coefficient > 0 && prove_factors_nonnegative(term, term.factors.size());
        })) {
      return true;
    }
    // Eliminate compound atoms first: their bounds may cancel against other variables.
    for (const bool compound : {true, false}) {
      for (const Term& term : value.terms()) {
        for (size_t i = term.factors.size(); i-- > 0;) {
          const Atom& atom = *term.factors[i];
          const bool bounded = atom.kind == Kind::kVariable ? atom.extent && term.coefficient < 0
                                                            : atom.kind != Kind::kBroadcast;
          if (bounded && compound == (atom.kind != Kind::kVariable) &&
              prove_factors_nonnegative(term, i)) {
            return eliminate_atom(value, term, i);
          }
        }
      }
    }
    return false;
  }

 private:
  bool prove_nonnegative(const Atom& atom) {
    switch (atom.kind) {
      case Kind::kFloorDiv: return prove_nonnegative(atom.lhs);
      case Kind::kMin: return prove_nonnegative(atom.lhs) && prove_nonnegative(atom.rhs);
      case Kind::kMax: return prove_nonnegative(atom.lhs) || prove_nonnegative(atom.rhs);
      default: return !atom.may_be_negative;
    }
  }

  bool prove_factors_nonnegative(const Term& term, size_t except) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (i != except && !prove_nonnegative(*term.factors[i])) return false;
    }
    return true;
  }

  // value = rest + scale * atom, where the sign of scale is that of the term's coefficient.
  bool eliminate_atom(const SymInt& value, const Term& term, size_t factor_index) {
    const AtomPtr& atom = term.factors[factor_index];
    SymInt scale = term.coefficient;
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (i != factor_index) scale *= SymInt(term.factors[i]);
    }
    const SymInt rest = value - scale * SymInt(atom);
    const bool needs_upper = term.coefficient < 0;
    auto prove_with_bound = [&](const SymInt& bound) {
      return prove_nonnegative(rest + scale * bound);
    };

    if (atom->kind == Kind::kVariable) return prove_with_bound(*atom->extent - 1);
    if (atom->kind == Kind::kFloorDiv) {
      if (atom->rhs.is_constant()) {
        const int64_t divisor = atom->rhs.value();
        if (needs_upper) {
          const SymInt upper_bound = compute_upper_bound(atom->lhs);
          if (upper_bound.is_constant() && prove_with_bound(floor_div(upper_bound, divisor)))
            return true;
        }
        // Scaled to stay in integers: value >= 0 iff divisor * value > -divisor.
        const SymInt bound = needs_upper ? atom->lhs : atom->lhs - (divisor - 1);
        if (prove_nonnegative(rest * divisor + scale * bound + (divisor - 1))) return true;
      }
      return prove_nonnegative(atom->lhs) && prove_with_bound(needs_upper ? atom->lhs : 0);
    }
    const bool is_either_sufficient = needs_upper == (atom->kind == Kind::kMin);
    return is_either_sufficient ? prove_with_bound(atom->lhs) || prove_with_bound(atom->rhs)
                                : prove_with_bound(atom->lhs) && prove_with_bound(atom->rhs);
  }

  // The maximum of a linear combination of index variables; other expressions are unchanged.
  static SymInt compute_upper_bound(const SymInt& value) {
    SymInt upper_bound = value.constant_part();
    for (const Term& term : value.terms()) {
      const auto& extent = term.factors[0]->extent;
      if (term.factors.size() != 1 || !extent) return value;
      if (term.coefficient > 0) upper_bound += (*extent - 1) * term.coefficient;
    }
    return upper_bound;
  }

  int remaining_steps_ = 64;  // Prevents exponential time on nested min and max.
};

}  // namespace

bool is_provably_nonnegative(const SymInt& value) {
  try {
    return Prover().prove_nonnegative(value);
  } catch (const std::overflow_error&) {
    return false;
  }
}

}  // namespace tensmith::ir
