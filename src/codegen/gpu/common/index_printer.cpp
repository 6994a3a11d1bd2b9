#include "codegen/gpu/common/index_printer.h"

#include <fmt/core.h>

#include "ir/loop/loop_ir.h"
#include "support/containers.h"

namespace tensmith::codegen::gpu {
namespace {

using Kind = ir::Atom::Kind;

// Leaves a margin for the unused indices that out-of-range threads compute.
constexpr int64_t kMaxInt32Magnitude = 2'000'000'000;

double compute_atom_bound(const ir::Atom& atom, double lhs, double rhs) {
  if (atom.kind == Kind::kFloorDiv) return atom.rhs.is_constant() ? std::floor(lhs / rhs) + 1 : lhs;
  if (atom.kind == Kind::kMin && is_provably_nonnegative(atom.lhs) &&
      is_provably_nonnegative(atom.rhs))
    return std::min(lhs, rhs);
  return std::max(lhs, rhs);
}

}  // namespace

bool IndexExpression::fits_int32() const { return magnitude <= kMaxInt32Magnitude; }

IndexExpression IndexPrinter::create_constant(int64_t value) {
  IndexExpression number{.magnitude = std::abs(static_cast<double>(value))};
  number.text = !number.fits_int32() ? fmt::format("((i64){:#x}ul)", static_cast<uint64_t>(value))
                : value < 0          ? fmt::format("({})", value)
                                     : std::to_string(value);
  return number;
}

double IndexPrinter::compute_bound(const ir::SymInt& index) {
  double total = std::abs(static_cast<double>(index.constant_part()));
  for (const ir::Term& term : index.terms()) {
    double product = std::abs(static_cast<double>(term.coefficient));
    for (const ir::AtomPtr& factor : term.factors) {
      const double next =
          factor->kind != Kind::kVariable
              ? compute_atom_bound(*factor, compute_bound(factor->lhs), compute_bound(factor->rhs))
          : factor->extent ? compute_bound(*factor->extent)
                           : HUGE_VAL;
      product *= std::max(next, 1.0);
    }
    total += product;
  }
  return total;
}

void IndexPrinter::bind_variable(const ir::SymInt& variable, std::vector<IndexExpression> lanes) {
  if (variable.is_constant()) return;
  const double declared_bound = compute_bound(variable);
  for (IndexExpression& lane : lanes) {
    if (lane.fits_int32() || declared_bound > kMaxInt32Magnitude) {
      lane.magnitude = std::min(lane.magnitude, declared_bound);
    } else {
      lane = define_value(lane.text, declared_bound);
    }
  }
  variables_[variable.as_atom()->id] = std::move(lanes);
}

IndexExpression IndexPrinter::define_value(const std::string& expression, double magnitude) {
  IndexExpression result{.magnitude = magnitude};
  result.text = out_.define_value(result.get_type_name(), expression);
  return result;
}

IndexExpression IndexPrinter::combine_operands(const std::vector<IndexExpression>& parts,
                                               char operation, double magnitude) {
  if (parts.size() == 1) return parts[0];
  return define_value(join(parts, fmt::format(" {} ", operation),
                           [&](const IndexExpression& part) {
                             return magnitude <= kMaxInt32Magnitude ? part.text
                                                                    : part.to_int64_text();
                           }),
                      magnitude);
}

IndexExpression IndexPrinter::print_floor_div(const ir::Atom& atom, const IndexExpression& dividend,
                                              IndexExpression divisor) {
  const double magnitude = compute_atom_bound(atom, dividend.magnitude, divisor.magnitude);
  if (dividend.fits_int32() && !divisor.fits_int32()) {
    divisor = define_value(fmt::format("{0} < {1} ? {0} : {1}", divisor.text, INT32_MAX),
                           kMaxInt32Magnitude);
  }
  const char* type = dividend.fits_int32() ? "32" : "64";
  const std::string safe_divisor =
      atom.rhs.is_constant() ? divisor.text : fmt::format("({0} > 1 ? {0} : 1)", divisor.text);
  if (is_provably_nonnegative(atom.lhs))
    return define_value(fmt::format("(u{0}){1} / (u{0}){2}", type, dividend.text, safe_divisor),
                        magnitude);
  // For a negative a, floor(a / b) is ~(~a / b).
  const std::string sign =
      out_.define_value(dividend.get_type_name(), fmt::format("-({} < 0)", dividend.text));
  return define_value(fmt::format("(i{0})((u{0})({1} ^ {2}) / (u{0}){3}) ^ {2}", type,
                                  dividend.text, sign, safe_divisor),
                      magnitude);
}

IndexExpression IndexPrinter::print_atom(const ir::Atom& atom, int lane) {
  if (atom.kind == Kind::kVariable) {
    const std::vector<IndexExpression>& lanes = variables_.at(atom.id);
    return lanes[lanes.size() == 1 ? 0 : lane];
  }
  const IndexExpression lhs = print_value(atom.lhs, lane);
  const IndexExpression rhs = print_value(atom.rhs, lane);
  if (atom.kind == Kind::kFloorDiv) return print_floor_div(atom, lhs, rhs);
  const char* pattern = atom.kind == Kind::kMin   ? "{0} < {1} ? {0} : {1}"
                        : atom.kind == Kind::kMax ? "{0} > {1} ? {0} : {1}"
                                                  : "{0} == 1 ? {1} : {0}";
  return define_value(fmt::format(fmt::runtime(pattern), lhs.text, rhs.text),
                      compute_atom_bound(atom, lhs.magnitude, rhs.magnitude));
}

IndexExpression IndexPrinter::print_value(const ir::SymInt& index, int lane) {
  std::vector<IndexExpression> parts;
  double total = 0;
  for (const ir::Term& term : loop::sort_terms_by_loop_depth(index)) {
    auto factors =
        map(term.factors, [&](const ir::AtomPtr& factor) { return print_atom(*factor, lane); });
    if (term.coefficient != 1) factors.push_back(create_constant(term.coefficient));
    double magnitude = 1;
    for (const IndexExpression& factor : factors) magnitude *= std::max(factor.magnitude, 1.0);
    total += parts.emplace_back(combine_operands(factors, '*', magnitude)).magnitude;
  }
  // The constant goes last, so that unrolled accesses share a base register.
  IndexExpression last = create_constant(index.constant_part());
  if (parts.empty()) return last;
  IndexExpression sum = combine_operands(parts, '+', total);
  return index.constant_part() == 0 ? sum
                                    : combine_operands({sum, last}, '+', total + last.magnitude);
}

}  // namespace tensmith::codegen::gpu
