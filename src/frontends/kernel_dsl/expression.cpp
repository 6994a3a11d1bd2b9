#include "frontends/kernel_dsl/expression.h"

#include <unordered_set>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::kernel {
namespace {

// Lowering expressions and destroying tensor chains are recursive, so depth is bounded.
constexpr int kMaxExpressionDepth = 1000;
constexpr int kMaxTensorDepth = 10000;
// Cheap expressions are emitted again for each use.
constexpr int kMaxCheapDepth = 8;

bool is_index_in_bounds(const Expr& index, const SymInt& extent) {
  const auto* index_expr = index->as<IndexExpr>();
  return index_expr != nullptr && is_provably_nonnegative(index_expr->value) &&
         is_provably_less(index_expr->value, extent);
}

// A weakly typed float becomes float32 when it is stored or reduced.
Expr apply_default_dtype(const Expr& x) {
  return x->is_weak && x->dtype.is_float() ? make_cast(x, ir::kFloat32) : x;
}

void check_free_indices(const std::string& name, const Expr& x, const Index& bound_variables) {
  const Index free_variables = remove_variables(x->variables, bound_variables);
  if (free_variables.empty()) return;
  throw_invalid_input("{} uses the free index variable {}; add it as an axis", name,
                      to_string(free_variables[0]));
}

}  // namespace

Expr make_expression(Expression expression) {
  Expression& x = expression;
  x.is_cheap = !x.dtype.is_float() && x.as<ReadExpr>() == nullptr && x.as<ReduceExpr>() == nullptr;
  for (const Expr& operand : x.operands) {
    x.variables = merge_variables(x.variables, operand->variables);
    x.is_cheap = x.is_cheap && operand->is_cheap && operand->depth < kMaxCheapDepth;
    x.may_be_out_of_bounds = x.may_be_out_of_bounds || operand->may_be_out_of_bounds;
    x.depth = std::max(x.depth, operand->depth + 1);
  }
  if (x.depth > kMaxExpressionDepth) {
    throw_invalid_input(
        "expression depth exceeds the limit of {}; use a reduction, or split it into several "
        "computes",
        kMaxExpressionDepth);
  }
  if (const auto* index_expr = x.as<IndexExpr>()) {
    for_each_variable(index_expr->value, [&](const ir::AtomPtr& variable) {
      if (variable->extent) x.variables = merge_variables(x.variables, {SymInt(variable)});
    });
  } else if (const auto* reduction = x.as<ReduceExpr>()) {
    x.variables = remove_variables(x.variables, get_variables(reduction->axes));
  } else if (const auto* access = x.as<ReadExpr>()) {
    x.may_be_out_of_bounds =
        x.may_be_out_of_bounds ||
        !std::ranges::equal(x.operands, access->tensor->type.shape, is_index_in_bounds);
  }
  return std::make_shared<const Expression>(std::move(expression));
}

Expr make_literal(const ir::Scalar& value) {
  if (value.dtype == ir::kInt64) return make_index_expr(value.to_integer());
  return make_expression({.op = LiteralExpr{value}, .dtype = value.dtype, .is_weak = true});
}

Expr make_index_expr(const SymInt& value) {
  bool is_size = true;
  for_each_variable(value, [&](const ir::AtomPtr& variable) { is_size &= !variable->extent; });
  return make_expression({.op = IndexExpr{value}, .dtype = ir::kInt64, .is_weak = is_size});
}

Expr make_cast(const Expr& x, DType dtype) {
  if (x->dtype == dtype) {
    Expression strong = *x;
    strong.is_weak = false;
    return x->is_weak ? make_expression(std::move(strong)) : x;
  }
  // Literals are converted eagerly, so that operator builders can match their values.
  const auto* index_expr = x->as<IndexExpr>();
  if (index_expr != nullptr && index_expr->value.is_constant())
    return make_expression(
        {.op = LiteralExpr{ir::Scalar::from_integer(dtype, index_expr->value.value())},
         .dtype = dtype});
  if (const auto* literal = x->as<LiteralExpr>(); literal != nullptr && x->is_weak)
    return make_expression(
        {.op = LiteralExpr{ir::Scalar::from_double(dtype, literal->value.to_double())},
         .dtype = dtype});
  return make_expression({.op = CastExpr{}, .operands = {x}, .dtype = dtype});
}

Expr make_read(const TensorPtr& tensor, const Exprs& indices) {
  if (indices.size() != tensor->type.shape.size()) {
    throw_invalid_input("{} has type {}: expected {} index(es), got {}", tensor->name,
                        to_string(tensor->type), tensor->type.shape.size(), indices.size());
  }
  auto convert_index = [&](const Expr& index) {
    if (!index->dtype.is_integer())
      throw_invalid_input("an index of {} must be an integer, not {}", tensor->name,
                          to_string(index->dtype));
    return make_cast(index, ir::kInt64);
  };
  return make_expression({.op = ReadExpr{tensor},
                          .operands = map(indices, convert_index),
                          .dtype = tensor->type.dtype});
}

Expr make_reduce(ir::ScalarOp op, const AxisList& axes, const Expr& terms) {
  Expr operand = apply_default_dtype(terms);
  if (operand->dtype.is_storage_only()) {
    operand = make_cast(operand, operand->dtype.is_float() ? ir::kFloat32 : ir::kInt32);
  } else if (operand->dtype.is_bool() && get_op_info(op).operand_class == ir::TypeClass::kNumber) {
    operand = make_cast(operand, ir::kInt64);
  }
  const auto* inner = operand->as<ReduceExpr>();
  if (inner != nullptr && inner->op == op)
    return make_reduce(op, concatenate(axes, inner->axes), operand->operands[0]);
  return make_expression(
      {.op = ReduceExpr{op, axes}, .operands = {operand}, .dtype = operand->dtype});
}

SymInt to_size(const Expr& x) {
  const auto* index_expr = x->as<IndexExpr>();
  if (index_expr == nullptr || !x->variables.empty()) {
    throw_invalid_input(
        "an extent must be an integer or an expression of sizes; for an index- or data-dependent "
        "extent, use the full range and mask it with where()");
  }
  if (is_provably_less(index_expr->value, 0))
    throw_invalid_input("an extent cannot be negative, got {}", to_string(index_expr->value));
  return index_expr->value;
}

Axis make_axis(std::string name, const Expr& extent) {
  const SymInt size = to_size(extent);
  SymInt variable = SymInt::create_index(size, name);
  return {std::move(name), std::move(variable), size};
}

TensorPtr make_placeholder(std::string name, ir::TensorType type) {
  if (std::ssize(type.shape) > ir::kMaxRank)
    throw_unsupported("tensor rank {} exceeds the maximum of {}", type.shape.size(), ir::kMaxRank);
  return std::make_shared<Tensor>(Tensor{.name = std::move(name), .type = std::move(type)});
}

TensorPtr make_stage(std::string name, Stage stage, std::optional<DType> dtype) {
  stage.element = dtype ? make_cast(stage.element, *dtype) : apply_default_dtype(stage.element);
  const Index bound_variables = get_variables(stage.axes);
  check_free_indices(name, stage.element, bound_variables);
  if (auto& recurrence = stage.recurrence) {
    recurrence->initial = make_cast(recurrence->initial, stage.element->dtype);
    check_free_indices("the initial value of " + name, recurrence->initial,
                       remove_variables(bound_variables, {bound_variables[recurrence->axis]}));
  }
  TensorPtr tensor =
      make_placeholder(std::move(name), {stage.element->dtype, get_extents(stage.axes)});
  int max_source_depth = 0;
  traverse_expressions(get_roots(stage), [&](const Expr& x) {
    const auto* access = x->as<ReadExpr>();
    if (access != nullptr && !contains(tensor->sources, access->tensor) &&
        !(stage.recurrence && access->tensor == stage.recurrence->previous)) {
      max_source_depth =
          std::max(max_source_depth, tensor->sources.emplace_back(access->tensor)->depth);
    }
    tensor->depth = std::max(tensor->depth, x->depth + 1);
    return true;
  });
  tensor->depth += max_source_depth;
  if (tensor->depth > kMaxTensorDepth)
    throw_invalid_input("the dependency chain of {} exceeds the limit of {} operations",
                        tensor->name, kMaxTensorDepth);
  tensor->definition = std::move(stage);
  return tensor;
}

Index get_variables(const AxisList& axes) { return map(axes, std::mem_fn(&Axis::variable)); }
Shape get_extents(const AxisList& axes) { return map(axes, std::mem_fn(&Axis::extent)); }

Index merge_variables(const Index& a, const Index& b) {
  Index all = concatenate(a, remove_variables(b, a));
  std::erase_if(all, [](const SymInt& variable) { return variable.is_constant(); });
  std::ranges::sort(all, {}, [](const SymInt& variable) { return variable.as_atom()->id; });
  return all;
}

Index remove_variables(Index variables, const Index& removed) {
  std::erase_if(variables, [&](const SymInt& variable) { return contains(removed, variable); });
  return variables;
}

void traverse_expressions(const Exprs& roots, const std::function<bool(const Expr&)>& visit) {
  std::unordered_set<const Expression*> seen;
  for (Exprs worklist = roots; !worklist.empty();) {
    const Expr x = std::move(worklist.back());
    worklist.pop_back();
    if (seen.insert(x.get()).second && visit(x))
      worklist.insert(worklist.end(), x->operands.rbegin(), x->operands.rend());
  }
}

Exprs get_roots(const Stage& stage) {
  return stage.recurrence ? Exprs{stage.element, stage.recurrence->initial} : Exprs{stage.element};
}

Exprs find_reads(const Stage& stage, const Tensor& tensor) {
  Exprs reads;
  traverse_expressions(get_roots(stage), [&](const Expr& x) {
    if (const auto* access = x->as<ReadExpr>();
        access != nullptr && access->tensor.get() == &tensor)
      reads.push_back(x);
    return true;
  });
  return reads;
}

}  // namespace tensmith::kernel
