// The built-in functions of the kernel DSL, and their type promotion rules.
#pragma once

#include "frontends/kernel_dsl/expression.h"

namespace tensmith::kernel {

struct Function {
  // How the operands are promoted from their common dtype.
  enum class OperandKind { kSame, kNumbers, kFloats, kComparable };

  std::string_view name;
  size_t arity;
  OperandKind operand_kind;
  ir::Value (*build)(const ir::Values& operands);
};

// `name` is a NumPy function name. Arithmetic on IndexExprs folds to an IndexExpr where possible.
Expr make_call(std::string_view name, const Exprs& operands);
Expr make_select(const Expr& condition, const Expr& if_true, const Expr& if_false);
// Reads the element if `indices` are in bounds, and returns `fill` otherwise.
Expr make_padded_read(const TensorPtr& tensor, const Exprs& indices, const Expr& fill);

bool is_call(const Expr& x, std::string_view name);
// The value of `x` if it is a bool literal.
std::optional<bool> get_constant_bool(const Expr& x);

}  // namespace tensmith::kernel
