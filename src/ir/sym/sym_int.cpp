#include "ir/sym/sym_int.h"

#include <atomic>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using Kind = Atom::Kind;
using Factors = std::vector<AtomPtr>;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    throw std::overflow_error("size arithmetic overflows int64");
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    throw std::overflow_error("size arithmetic overflows int64");
  return product;
}

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::strong_ordering compare(const SymInt& a, const SymInt& b);

std::strong_ordering compare(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Kind::kVariable) return a->id <=> b->id;
  if (const auto order = compare(a->lhs, b->lhs); std::is_neq(order)) return order;
  return compare(a->rhs, b->rhs);
}

bool is_atom_less(const AtomPtr& a, const AtomPtr& b) { return std::is_lt(compare(a, b)); }

// Graded lexicographic order, which makes long division terminate.
std::strong_ordering compare(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  for (size_t i = 0; i < a.size(); ++i) {
    if (const auto order = compare(a[i], b[i]); std::is_neq(order)) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare(const SymInt& a, const SymInt& b) {
  const auto lhs = a.terms();
  const auto rhs = b.terms();
  if (lhs.size() != rhs.size()) return lhs.size() <=> rhs.size();
  for (size_t i = 0; lhs.data() != rhs.data() && i < lhs.size(); ++i) {
    if (lhs[i].coefficient != rhs[i].coefficient) {
      return lhs[i].coefficient <=> rhs[i].coefficient;
    }
    if (const auto order = compare(lhs[i].factors, rhs[i].factors); std::is_neq(order)) {
      return order;
    }
  }
  return a.constant_part() <=> b.constant_part();
}

SymInt make_variable(std::string name, std::optional<SymInt> extent, bool may_be_negative = false,
                     int64_t size_hint = SymInt::kDefaultSizeHint) {
  static std::atomic<uint64_t> next_id{1};
  return SymInt(std::make_shared<const Atom>(Atom{.kind = Kind::kVariable,
                                                  .id = next_id++,
                                                  .name = std::move(name),
                                                  .extent = std::move(extent),
                                                  .may_be_negative = may_be_negative,
                                                  .size_hint = size_hint}));
}

SymInt make_atom(Kind kind, const SymInt& lhs, const SymInt& rhs) {
  return SymInt(std::make_shared<const Atom>(Atom{.kind = kind, .lhs = lhs, .rhs = rhs}));
}

SymInt make_monomial(int64_t coefficient, Factors factors) {
  if (factors.empty()) return coefficient;
  return {0, {Term{coefficient, std::move(factors)}}};
}

struct Division {
  SymInt quotient;
  SymInt remainder;
};

// dividend = quotient * divisor + remainder. Terms divisible by `divisor` go to the quotient.
Division divide_polynomial(const SymInt& dividend, const SymInt& divisor) {
  if (divisor.is_constant()) {
    const int64_t divisor_value = divisor.value();
    std::vector<Term> multiples;
    std::vector<Term> others;
    for (const Term& term : dividend.terms()) {
      if (term.coefficient % divisor_value == 0) {
        multiples.push_back({term.coefficient / divisor_value, term.factors});
      } else {
        others.push_back(term);
      }
    }
    const int64_t rest = dividend.constant_part() % divisor_value;
    return {{floor_divide(dividend.constant_part(), divisor_value), std::move(multiples)},
            {rest < 0 ? rest + divisor_value : rest, std::move(others)}};
  }
  const Term& lead = divisor.terms().front();
  Division result{0, dividend};
  for (;;) {
    const auto terms = result.remainder.terms();
    const auto multiple = std::ranges::find_if(terms, [&](const Term& term) {
      return term.coefficient % lead.coefficient == 0 &&
             std::ranges::includes(term.factors, lead.factors, is_atom_less);
    });
    if (multiple == terms.end()) return result;
    Factors remaining_factors;
    std::ranges::set_difference(multiple->factors, lead.factors,
                                std::back_inserter(remaining_factors), is_atom_less);
    const SymInt step =
        make_monomial(multiple->coefficient / lead.coefficient, std::move(remaining_factors));
    result.quotient += step;
    result.remainder = result.remainder - step * divisor;
  }
}

bool is_provably_in_bounds(const SymInt& value, const SymInt& extent) {
  return is_provably_nonnegative(value) && is_provably_less(value, extent);
}

// No term of `value` is divisible by `divisor`.
SymInt divide_remainder(const SymInt& value, const SymInt& divisor) {
  if (value == 0 || is_provably_in_bounds(value, divisor)) return 0;
  if (divisor.is_constant()) {
    // (g * a + b) // (g * d) is a // d when 0 <= b < g. This removes lane indices from divisions.
    for (const Term& term : value.terms()) {
      const int64_t common = std::gcd(term.coefficient, divisor.value());
      if (common == 1) continue;
      const Division split = divide_polynomial(value, common);
      if (is_provably_in_bounds(split.remainder, common)) {
        return floor_div(split.quotient, divisor.value() / common);
      }
    }
  }
  const SymInt varying = value - value.constant_part();
  const Atom* inner = varying.as_atom();
  if (inner != nullptr && inner->kind == Kind::kFloorDiv) {
    return floor_div(inner->lhs + inner->rhs * value.constant_part(), inner->rhs * divisor);
  }
  return make_atom(Kind::kFloorDiv, value, divisor);
}

void collect_broadcast_operands(const SymInt& value, std::vector<SymInt>& operands) {
  const Atom* atom = value.as_atom();
  if (atom != nullptr && atom->kind == Kind::kBroadcast) {
    collect_broadcast_operands(atom->lhs, operands);
    collect_broadcast_operands(atom->rhs, operands);
  } else if (!contains(operands, value)) {
    operands.push_back(value);
  }
}

SymInt make_min_or_max(Kind kind, const SymInt& a, const SymInt& b) {
  const bool lowest = kind == Kind::kMin;
  if (a.is_constant() && b.is_constant()) return (a.value() < b.value()) == lowest ? a : b;
  if (is_provably_nonnegative(b - a)) return lowest ? a : b;
  if (is_provably_nonnegative(a - b)) return lowest ? b : a;
  return std::is_lt(compare(a, b)) ? make_atom(kind, a, b) : make_atom(kind, b, a);
}

std::optional<SymInt> substitute_in_atom(const Atom& atom, const Replacement& replacement) {
  if (atom.kind == Kind::kVariable) return replacement(atom);
  const SymInt lhs = substitute(atom.lhs, replacement);
  const SymInt rhs = substitute(atom.rhs, replacement);
  if (lhs == atom.lhs && rhs == atom.rhs) return std::nullopt;
  if (atom.kind == Kind::kFloorDiv) return floor_div(lhs, rhs);
  return atom.kind == Kind::kBroadcast ? broadcast(lhs, rhs) : make_min_or_max(atom.kind, lhs, rhs);
}

std::string format_atom(const Atom& atom, const VariableNamer& namer) {
  if (atom.kind == Kind::kVariable) return namer ? namer(atom) : atom.name;
  const std::string lhs = to_string(atom.lhs, namer);
  const std::string rhs = to_string(atom.rhs, namer);
  const char* function = atom.kind == Kind::kFloorDiv ? "floor_div"
                         : atom.kind == Kind::kMin    ? "min"
                         : atom.kind == Kind::kMax    ? "max"
                                                      : "broadcast";
  return fmt::format("{}({}, {})", function, lhs, rhs);
}

}  // namespace

SymInt::SymInt(AtomPtr atom) : SymInt(0, {Term{1, {std::move(atom)}}}) {}

SymInt::SymInt(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::is_lt(compare(a.factors, b.factors));
  });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (!merged.empty() && std::is_eq(compare(merged.back().factors, term.factors))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

SymInt SymInt::create_size(std::string name, int64_t size_hint) {
  return make_variable(std::move(name), std::nullopt, false, size_hint);
}

SymInt SymInt::create_integer(std::string name) {
  return make_variable(std::move(name), std::nullopt, true);
}

SymInt SymInt::create_index(const SymInt& extent, std::string name) {
  return extent == 1 ? SymInt(0) : make_variable(std::move(name), extent);
}

std::span<const Term> SymInt::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

int64_t SymInt::value() const {
  internal_assert(is_constant(), "SymInt::value() is called on a constant");
  return constant_;
}

const Atom* SymInt::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

size_t SymInt::hash() const {
  size_t hash = constant_;
  for (const Term& term : terms()) {
    hash = hash_combine(hash, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      hash = hash_combine(hash, atom->kind == Kind::kVariable ? atom->id : atom->lhs.hash());
    }
  }
  return hash;
}

SymInt& SymInt::operator+=(const SymInt& other) {
  const int64_t constant = checked_add(constant_, other.constant_);
  if (is_constant()) {
    terms_ = other.terms_;
  } else if (!other.is_constant()) {
    *this = SymInt(0, concatenate(*terms_, *other.terms_));
  }
  constant_ = constant;
  return *this;
}

SymInt& SymInt::operator*=(const SymInt& other) {
  if (other == 1) return *this;
  if (*this == 1) return *this = other;
  std::vector<Term> product;
  for (const Term& b : other.terms()) {
    product.push_back({checked_multiply(constant_, b.coefficient), b.factors});
  }
  for (const Term& a : terms()) {
    product.push_back({checked_multiply(a.coefficient, other.constant_), a.factors});
    for (const Term& b : other.terms()) {
      Term& term = product.emplace_back(Term{checked_multiply(a.coefficient, b.coefficient)});
      std::ranges::merge(a.factors, b.factors, std::back_inserter(term.factors), is_atom_less);
    }
  }
  return *this = SymInt(checked_multiply(constant_, other.constant_), std::move(product));
}

bool operator==(const SymInt& a, const SymInt& b) {
  return a.constant_part() == b.constant_part() && std::is_eq(compare(a, b));
}
SymInt operator+(const SymInt& a, const SymInt& b) { return SymInt(a) += b; }
SymInt operator-(const SymInt& a, const SymInt& b) { return a + -b; }
SymInt operator-(const SymInt& a) { return a * -1; }
SymInt operator*(const SymInt& a, const SymInt& b) { return SymInt(a) *= b; }

SymInt floor_div(const SymInt& dividend, const SymInt& divisor) {
  if (divisor == 1 || divisor == 0) return dividend;
  internal_assert(!divisor.is_constant() || divisor.value() > 0, "divisor > 0, got {}",
                  divisor.constant_part());
  const Division split = divide_polynomial(dividend, divisor);
  if (split.remainder.is_constant() && divisor.is_constant()) return split.quotient;
  return split.quotient + divide_remainder(split.remainder, divisor);
}

SymInt ceil_div(const SymInt& dividend, const SymInt& divisor) {
  return floor_div(dividend - 1, divisor) + 1;
}

SymInt floor_mod(const SymInt& dividend, const SymInt& divisor) {
  return dividend - divisor * floor_div(dividend, divisor);
}

SymInt min(const SymInt& a, const SymInt& b) { return make_min_or_max(Kind::kMin, a, b); }
SymInt max(const SymInt& a, const SymInt& b) { return make_min_or_max(Kind::kMax, a, b); }
SymInt clamp(const SymInt& value, const SymInt& low, const SymInt& high) {
  return min(max(value, low), high);
}

SymInt broadcast(const SymInt& a, const SymInt& b) {
  if (a == 1 || (b.is_constant() && b != 1)) return b;
  if (b == 1 || a.is_constant()) return a;
  std::vector<SymInt> operands;
  collect_broadcast_operands(a, operands);
  collect_broadcast_operands(b, operands);
  std::ranges::sort(operands,
                    [](const SymInt& x, const SymInt& y) { return std::is_lt(compare(x, y)); });
  SymInt result = operands[0];
  for (const SymInt& next : subrange(operands, 1)) {
    result = make_atom(Kind::kBroadcast, result, next);
  }
  return result;
}

SymInt substitute(const SymInt& value, const Replacement& replacement) {
  std::vector<Term> terms;
  int64_t constant = value.constant_part();
  bool changed = false;
  for (const Term& term : value.terms()) {
    Factors unchanged_factors;
    SymInt product = 1;
    for (const AtomPtr& atom : term.factors) {
      if (const auto replaced = substitute_in_atom(*atom, replacement)) {
        product *= *replaced;
        changed = true;
      } else {
        unchanged_factors.push_back(atom);
      }
    }
    product *= make_monomial(term.coefficient, std::move(unchanged_factors));
    constant = checked_add(constant, product.constant_part());
    terms.insert(terms.end(), product.terms().begin(), product.terms().end());
  }
  return changed ? SymInt(constant, std::move(terms)) : value;
}

SymInt substitute(const SymInt& value, std::span<const SymInt> variables,
                  std::span<const SymInt> values) {
  const Replacement lookup = [&](const Atom& atom) -> std::optional<SymInt> {
    for (size_t i = 0; i < variables.size(); ++i) {
      if (variables[i].as_atom() == &atom) return values[i];
    }
    return std::nullopt;
  };
  const Atom* atom = value.as_atom();
  if (atom != nullptr && atom->kind == Kind::kVariable) return lookup(*atom).value_or(value);
  return substitute(value, lookup);
}

void for_each_variable(const SymInt& value, const std::function<void(const AtomPtr&)>& visit) {
  for (const Term& term : value.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Kind::kVariable) visit(atom);
      for_each_variable(atom->lhs, visit);
      for_each_variable(atom->rhs, visit);
    }
  }
}

bool depends_on(const SymInt& value, const SymInt& variable) {
  bool found = false;
  for_each_variable(value, [&](const AtomPtr& atom) { found |= atom.get() == variable.as_atom(); });
  return found;
}

std::optional<SymInt> get_stride_along(const SymInt& value, const SymInt& variable) {
  if (variable.is_constant()) return 0;
  const Division split = divide_polynomial(value, variable);
  if (depends_on(split.quotient, variable) || depends_on(split.remainder, variable)) {
    return std::nullopt;
  }
  return split.quotient;
}

int64_t get_size_hint(const SymInt& value) {
  try {
    return substitute(value, [](const Atom& variable) { return SymInt(variable.size_hint); })
        .value();
  } catch (const std::overflow_error&) {
    return int64_t{1} << 48U;
  }
}

std::string to_string(const SymInt& value, const VariableNamer& namer) {
  std::string text;
  auto append_term = [&](int64_t coefficient, const std::string& factors) {
    std::string digits = std::to_string(coefficient);
    if (coefficient < 0) digits.erase(0, 1);
    text += coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : value.terms()) {
    append_term(term.coefficient, join(term.factors, "*", [&](const AtomPtr& atom) {
                  return format_atom(*atom, namer);
                }));
  }
  if (value.constant_part() != 0 || text.empty()) append_term(value.constant_part(), "");
  return text;
}

}  // namespace tensmith::ir
