// Prints SymInts as C. A 64-bit operation takes several GPU instructions, so each subexpression
// uses 32 bits if its range allows.
#pragma once

#include <cmath>
#include <unordered_map>

#include "codegen/gpu/common/source_writer.h"
#include "ir/sym/sym_int.h"

namespace tensmith::codegen::gpu {

struct IndexExpression {
  std::string text;             // A variable name or a literal.
  double magnitude = HUGE_VAL;  // An upper bound on the absolute value.

  bool fits_int32() const;
  const char* get_type_name() const { return fits_int32() ? "i32" : "i64"; }
  std::string to_int64_text() const { return fits_int32() ? "(i64)" + text : text; }
};

class IndexPrinter {
 public:
  explicit IndexPrinter(SourceWriter& out) : out_(out) {}

  static IndexExpression create_constant(int64_t value);
  // An upper bound on the magnitude of `index`, from the extents of its variables.
  static double compute_bound(const ir::SymInt& index);

  // One value for each lane, or one for all.
  void bind_variable(const ir::SymInt& variable, std::vector<IndexExpression> lanes);
  IndexExpression print_value(const ir::SymInt& index, int lane = 0);

 private:
  IndexExpression print_atom(const ir::Atom& atom, int lane);
  IndexExpression print_floor_div(const ir::Atom& atom, const IndexExpression& dividend,
                                  IndexExpression divisor);
  IndexExpression combine_operands(const std::vector<IndexExpression>& parts, char operation,
                                   double magnitude);
  // Defines a variable of the smallest type that holds `magnitude`.
  IndexExpression define_value(const std::string& expression, double magnitude);

  SourceWriter& out_;
  std::unordered_map<uint64_t, std::vector<IndexExpression>> variables_;
};

}  // namespace tensmith::codegen::gpu
