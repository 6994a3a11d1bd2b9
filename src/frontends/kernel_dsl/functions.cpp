#include "frontends/kernel_dsl/functions.h"

#include "ops/nn/activations.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::kernel {
namespace {

using ir::Scalar;
using ir::Value;
using ir::Values;
using enum ir::ScalarOp;
using enum Function::OperandKind;

template <ir::ScalarOp kOp>
Value build_primitive(const Values& x) {
  return ops::apply_op(kOp, x);
}

template <Value (*kUnary)(Value)>
Value build_unary(const Values& x) {
  return kUnary(x[0]);
}

Value build_floor_divide(const Values& x) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  const Value rest = modulo(x[0], x[1]);
  if (x[0].dtype().is_float()) return ops::apply_op(kRound, {(x[0] - rest) / x[1]});
  return x[0] / x[1] - ops::cast(~equal(rest, apply_binary(kRem, x[0], x[1])), x[0].dtype());
}

constexpr Function kFunctions[] = {
    {"add", 2, kNumbers, build_primitive<kAdd>},
    {"subtract", 2, kNumbers, build_primitive<kSub>},
    {"multiply", 2, kNumbers, build_primitive<kMul>},
    {"divide", 2, kFloats, build_primitive<kDiv>},
    {"floor_divide", 2, kNumbers, build_floor_divide},
    {"remainder", 2, kNumbers, [](const Values& x) { return ops::modulo(x[0], x[1]); }},
    {"power", 2, kNumbers, [](const Values& x) { return ops::power(x[0], x[1]); }},
    {"negative", 1, kNumbers, build_primitive<kNeg>},
    {"abs", 1, kNumbers, build_primitive<kAbs>},
    {"sign", 1, kNumbers, build_unary<ops::sign>},
    {"minimum", 2, kSame, build_primitive<kMin>},
    {"maximum", 2, kSame, build_primitive<kMax>},
    {"equal", 2, kComparable, build_primitive<kEqual>},
    {"less", 2, kComparable, build_primitive<kLess>},
    {"less_equal", 2, kComparable, build_primitive<kLessEqual>},
    {"isnan", 1, kFloats, build_unary<ops::is_nan>},
    {"and", 2, kSame, build_primitive<kAnd>},
    {"or", 2, kSame, build_primitive<kOr>},
    {"xor", 2, kSame, build_primitive<kXor>},
    {"invert", 1, kSame, build_primitive<kNot>},
    {"left_shift", 2, kNumbers, build_primitive<kShiftLeft>},
    {"right_shift", 2, kNumbers, build_primitive<kShiftRight>},
    {"floor", 1, kFloats, build_primitive<kFloor>},
    {"ceil", 1, kFloats, build_primitive<kCeil>},
    {"rint", 1, kFloats, build_primitive<kRound>},
    {"sqrt", 1, kFloats, build_primitive<kSqrt>},
    {"exp", 1, kFloats, build_primitive<kExp>},
    {"expm1", 1, kFloats, build_primitive<kExpm1>},
    {"log", 1, kFloats, build_primitive<kLog>},
    {"log1p", 1, kFloats, build_primitive<kLog1p>},
    {"erf", 1, kFloats, build_primitive<kErf>},
    {"sin", 1, kFloats, build_primitive<kSin>},
    {"cos", 1, kFloats, build_primitive<kCos>},
    {"tan", 1, kFloats, build_primitive<kTan>},
    {"asin", 1, kFloats, build_primitive<kAsin>},
    {"acos", 1, kFloats, build_primitive<kAcos>},
    {"atan", 1, kFloats, build_primitive<kAtan>},
    {"sinh", 1, kFloats, build_primitive<kSinh>},
    {"cosh", 1, kFloats, build_primitive<kCosh>},
    {"tanh", 1, kFloats, build_primitive<kTanh>},
    {"sigmoid", 1, kFloats, build_unary<ops::sigmoid>},
    {"softplus", 1, kFloats, build_unary<ops::softplus>},
    {"gelu", 1, kFloats, build_unary<ops::gelu>},
};

int get_type_category(DType dtype) { return dtype.is_bool() ? 0 : dtype.is_integer() ? 1 : 2; }

DType promote_types(DType a, DType b) {
  if (a == b || get_type_category(a) != get_type_category(b))
    return get_type_category(a) > get_type_category(b) ? a : b;
  if (a.is_float()) return {DType::Kind::kFloat, std::max({a.bits, b.bits, ir::kFloat32.bits})};
  if (a.kind == b.kind) return a.bits > b.bits ? a : b;
  const auto [with_sign, without_sign] = a.is_signed_int() ? std::pair(a, b) : std::pair(b, a);
  if (without_sign.bits == ir::kInt64.bits) {
    throw_invalid_input(
        "no integer dtype can represent both {} and {}; convert one operand with astype()",
        to_string(a), to_string(b));
  }
  return {DType::Kind::kInt, std::max<uint8_t>(with_sign.bits, 2 * without_sign.bits)};
}

// Whether a weakly typed integer is representable in `dtype`; nullopt if unknown.
std::optional<bool> is_representable(const Expr& x, DType dtype) {
  const auto* index_expr = x->as<IndexExpr>();
  if (!x->is_weak || !x->dtype.is_integer() || !dtype.is_integer() || dtype == ir::kInt64)
    return true;
  if (index_expr == nullptr || !index_expr->value.is_constant()) return std::nullopt;
  const int64_t value = index_expr->value.value();
  return Scalar::from_integer(dtype, value).to_integer() == value &&
         (value >= 0 || dtype.is_signed_int());
}

bool are_weak(const Exprs& operands) {
  return std::ranges::all_of(operands, [](const Expr& x) { return x->is_weak; });
}

// PyTorch's promotion: float ranks above integer; a weak dtype matters only in a higher category.
DType get_common_dtype(const Exprs& operands) {
  DType strong = ir::kBool;
  DType weak = ir::kBool;
  for (const Expr& x : operands) {
    DType& promoted = x->is_weak ? weak : strong;
    promoted = promote_types(promoted, x->dtype);
  }
  if (get_type_category(weak) <= get_type_category(strong)) return strong;
  return weak.is_float() && !are_weak(operands) ? ir::kFloat32 : weak;
}

DType get_compute_dtype(const Function& function, const Exprs& operands) {
  const DType dtype = get_common_dtype(operands);
  if (function.operand_kind == kFloats && !dtype.is_float())
    return are_weak(operands) ? ir::kFloat64 : ir::kFloat32;
  if (dtype.is_storage_only()) return dtype.is_float() ? ir::kFloat32 : ir::kInt32;
  const bool may_wrap = function.operand_kind == kComparable && dtype != ir::kUInt64 &&
                        std::ranges::any_of(operands, [&](const Expr& x) {
                          return is_representable(x, dtype) != true;
                        });
  return may_wrap || (dtype.is_bool() && function.operand_kind != kSame) ? ir::kInt64 : dtype;
}

Exprs convert_operands(const Exprs& operands, DType dtype) {
  return map(operands, [&](const Expr& x) {
    if (is_representable(x, dtype) == false)
      throw_invalid_input("the integer {} is out of range for {}",
                          x->as<IndexExpr>()->value.value(), to_string(dtype));
    return make_cast(x, dtype);
  });
}

// IndexExprs must not overflow and are traversed as trees, so their magnitude and size are bounded.
// Other arithmetic is lowered to wrapping int64 operations.
bool is_bounded_index_expr(const SymInt& value) {
  constexpr int kMaxVariables = 64;
  constexpr int64_t kLargeSize = int64_t{1} << 20U;
  int count = 0;
  for_each_variable(value, [&](const ir::AtomPtr& /*variable*/) { ++count; });
  substitute(value, [](const ir::Atom& variable) {
    return variable.extent && variable.extent->is_constant() ? *variable.extent : kLargeSize;
  });
  return count <= kMaxVariables;
}

std::optional<SymInt> fold_index_arithmetic(std::string_view name, const Index& x) {
  if (name == "add") return x[0] + x[1];
  if (name == "subtract") return x[0] - x[1];
  if (name == "multiply") return x[0] * x[1];
  if (name == "negative") return -x[0];
  if (name == "abs") return max(x[0], -x[0]);
  if (name == "minimum") return min(x[0], x[1]);
  if (name == "maximum") return max(x[0], x[1]);
  if (name != "floor_divide" && name != "remainder") return std::nullopt;
  if (x[1] == 0) throw_invalid_input("{} is divided by zero", to_string(x[0]));
  if (!make_index_expr(x[1])->is_weak || !is_provably_nonnegative(x[1])) return std::nullopt;
  return name == "remainder" ? floor_mod(x[0], x[1]) : floor_div(x[0], x[1]);
}

std::optional<bool> fold_index_comparison(std::string_view name, const SymInt& a, const SymInt& b) {
  const SymInt limit = name == "less" ? b - 1 : b;
  if (is_provably_less(limit, a)) return false;
  if (name != "equal")
    return is_provably_nonnegative(limit - a) ? std::optional(true) : std::nullopt;
  return a == b || is_provably_less(a, b) ? std::optional(a == b) : std::nullopt;
}

Expr make_bool(bool value) { return make_literal(Scalar::from_integer(ir::kBool, value ? 1 : 0)); }

Expr fold_index_exprs(const Function& function, const Exprs& operands) {
  if (!std::ranges::all_of(operands, [](const Expr& x) { return x->as<IndexExpr>() != nullptr; }))
    return nullptr;
  const Index x = map(operands, [](const Expr& item) { return item->as<IndexExpr>()->value; });
  try {
    if (function.operand_kind == kComparable) {
      const auto result = fold_index_comparison(function.name, x[0], x[1]);
      return result ? make_bool(*result) : nullptr;
    }
    const auto value = fold_index_arithmetic(function.name, x);
    if (!value || !is_bounded_index_expr(*value)) return nullptr;
    return are_weak(operands) ? make_index_expr(*value)
                              : make_cast(make_index_expr(*value), ir::kInt64);
  } catch (const std::overflow_error&) {
    return nullptr;
  }
}

Expr fold_logic(std::string_view name, const Exprs& x) {
  if (name == "invert" && get_constant_bool(x[0])) return make_bool(!*get_constant_bool(x[0]));
  if ((name != "and" && name != "or") || !get_common_dtype(x).is_bool()) return nullptr;
  for (const int operand_index : {0, 1}) {
    if (const auto constant = get_constant_bool(x[operand_index]))
      return x[*constant == (name == "or") ? operand_index : 1 - operand_index];
  }
  return nullptr;
}

}  // namespace

Expr make_call(std::string_view name, const Exprs& operands) {
  const auto* function = std::ranges::find(kFunctions, name, &Function::name);
  if (function == std::end(kFunctions) || function->arity != operands.size())
    throw_invalid_input("unknown function {} with {} operand(s)", name, operands.size());
  if (Expr folded = fold_index_exprs(*function, operands)) return folded;
  if (Expr folded = fold_logic(name, operands)) return folded;

  const DType dtype = get_compute_dtype(*function, operands);
  // The graph IR defines the dtype rules, so validate by building the call in a scratch graph.
  ir::Graph scratch_graph;
  const Value result =
      function->build(Values(operands.size(), scratch_graph.add_input("", {dtype, {}})));
  return make_expression({.op = CallExpr{function},
                          .operands = convert_operands(operands, dtype),
                          .dtype = result.dtype(),
                          .is_weak = are_weak(operands)});
}

Expr make_select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (!condition->dtype.is_bool())
    throw_invalid_input("a condition must be bool, got {}", to_string(condition->dtype));
  const Exprs branches = {if_true, if_false};
  const bool is_weak = condition->is_weak && are_weak(branches);
  DType dtype = get_common_dtype(branches);
  if (!is_weak && are_weak(branches) && dtype.is_float()) dtype = ir::kFloat32;
  const Exprs converted_branches = convert_operands(branches, dtype);
  if (const auto constant = get_constant_bool(condition))
    return (is_weak ? branches : converted_branches)[*constant ? 0 : 1];
  return make_expression({.op = SelectExpr{},
                          .operands = {condition, converted_branches[0], converted_branches[1]},
                          .dtype = dtype,
                          .is_weak = is_weak});
}

Expr make_padded_read(const TensorPtr& tensor, const Exprs& indices, const Expr& fill) {
  const Expr element = make_read(tensor, indices);
  Expr in_bounds = make_bool(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr& index = element->operands[axis];
    in_bounds = make_call("and", {in_bounds, make_call("less_equal", {make_index_expr(0), index})});
    in_bounds = make_call(
        "and", {in_bounds, make_call("less", {index, make_index_expr(tensor->type.shape[axis])})});
  }
  return make_select(in_bounds, element, fill);
}

bool is_call(const Expr& x, std::string_view name) {
  return x->as<CallExpr>() != nullptr && x->as<CallExpr>()->function->name == name;
}

std::optional<bool> get_constant_bool(const Expr& x) {
  const auto* constant = x->as<LiteralExpr>();
  if (constant == nullptr || !x->dtype.is_bool()) return std::nullopt;
  return constant->value.bits != 0;
}

}  // namespace tensmith::kernel
