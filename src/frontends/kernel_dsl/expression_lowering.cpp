#include "frontends/kernel_dsl/expression_lowering.h"

#include "frontends/kernel_dsl/functions.h"
#include "ops/core/elementwise.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::kernel {
namespace {

using ir::ScalarOp;
using ir::Value;

// Flattens a tree of multiplications into at most kMaxFactors factors.
Exprs collect_factors(const Expr& product) {
  constexpr size_t kMaxFactors = 8;
  Exprs factors = {product};
  for (size_t i = 0; i < factors.size() && factors.size() < kMaxFactors;) {
    if (const Expr x = factors[i]; is_call(x, "multiply")) {
      factors[i] = x->operands[1];
      factors.insert(factors.begin() + i, x->operands[0]);
    } else {
      ++i;
    }
  }
  return factors;
}

}  // namespace

Value ExpressionLowering::lower_over_variables(const Expr& x, const Index& variables,
                                               const Guard* guard) {
  // Recomputing a mask is cheaper than materializing it.
  if (x->is_cheap && !x->variables.empty())
    return lower_elementwise(x, variables, std::vector(x->operands.size(), guard));
  return broadcast_to_variables(lower_cached(x, guard), variables);
}

Index ExpressionLowering::get_guarded_variables(const Expr& x, const Guard* guard) {
  return x->is_cheap ? remove_variables(x->variables, context_.fixed_variables)
                     : lower_cached(x, guard).variables;
}

IndexedValue ExpressionLowering::lower_cached(const Expr& x, const Guard* guard) {
  if (!x->may_be_out_of_bounds) guard = nullptr;
  for (const Guard* enclosing = guard;; enclosing = enclosing->outer) {
    if (const auto entry = cache_.find({x.get(), enclosing}); entry != cache_.end())
      return entry->second;
    if (enclosing == nullptr) break;
  }
  return cache_[{x.get(), guard}] = lower_expression(x, guard);
}

IndexedValue ExpressionLowering::lower_expression(const Expr& x, const Guard* guard) {
  if (x->as<ReduceExpr>() != nullptr) return lower_reduction(x, guard);
  if (contains(context_.carried_expressions, x)) return context_.carried;
  if (x->as<ReadExpr>() != nullptr) return lower_read(x, guard);
  if (auto padded = match_padding(x)) return *padded;

  const auto guards = get_operand_guards(x, guard);
  Index variables = remove_variables(x->variables, context_.fixed_variables);
  for (size_t i = 0; i < guards.size(); ++i)
    variables = merge_variables(variables, get_guarded_variables(x->operands[i], guards[i]));
  return {lower_elementwise(x, variables, guards), variables};
}

auto ExpressionLowering::get_operand_guards(const Expr& x, const Guard* guard)
    -> std::vector<const Guard*> {
  constexpr size_t kMaxGuards = 20000;
  if (x->as<SelectExpr>() == nullptr || !x->may_be_out_of_bounds)
    return std::vector(x->operands.size(), guard);
  if (guards_.size() > kMaxGuards) {
    throw_unsupported(
        "more than {} where() branches contain reads that may be out of range; move those reads to "
        "a separate compute",
        kMaxGuards);
  }
  auto add_guard = [&](bool is_true_branch) -> const Guard* {
    Guard& added =
        guards_.emplace_back(Guard{x->operands[0], is_true_branch, guard,
                                   guard == nullptr ? IndexConstraints() : guard->constraints});
    added.constraints.add_condition(added.condition, is_true_branch);
    return &added;
  };
  return {guard, add_guard(true), add_guard(false)};
}

Value ExpressionLowering::lower_elementwise(const Expr& x, const Index& variables,
                                            const std::vector<const Guard*>& guards) {
  if (const auto* literal = x->as<LiteralExpr>())
    return create_indexed_view(ops::create_scalar(context_.graph, literal->value), {}, variables);
  if (const auto* index_expr = x->as<IndexExpr>()) {
    const ir::IndexMap value{variables, {substitute_fixed(index_expr->value)}};
    if (merge_variables(variables).empty())
      return create_indexed_view(ops::create_sizes(context_.graph, value.image, {}), {}, variables);
    return ops::iota(context_.graph, get_variable_shape(variables),
                     [&](const Index& i) { return value(i)[0]; });
  }
  ir::Values operands;
  for (size_t i = 0; i < guards.size(); ++i)
    operands.push_back(lower_over_variables(x->operands[i], variables, guards[i]));
  if (const auto* call = x->as<CallExpr>()) return call->function->build(operands);
  if (x->as<CastExpr>() != nullptr) return ops::cast(operands[0], x->dtype);
  return ops::apply_op(ScalarOp::kSelect, operands);
}

SymInt ExpressionLowering::substitute_fixed(const SymInt& index) const {
  return substitute(index, context_.fixed_variables, context_.fixed_values);
}

// The indices of a read, with 0 for data-dependent ones.
Index ExpressionLowering::get_read_indices(const Expr& x) const {
  return map(x->operands, [&](const Expr& index) {
    return index->as<IndexExpr>() == nullptr ? 0 : substitute_fixed(index->as<IndexExpr>()->value);
  });
}

IndexedValue ExpressionLowering::lower_read(const Expr& x, const Guard* guard) {
  const Value source = context_.get_tensor_value(x->as<ReadExpr>()->tensor);
  ir::Axes unproven_axes;
  bool depends_on_guard = false;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const auto* index = x->operands[axis]->as<IndexExpr>();
    if (index != nullptr && IndexConstraints().prove_in_bounds(index->value, source.extent(axis)))
      continue;
    depends_on_guard = guard != nullptr;
    const bool is_in_bounds =
        index != nullptr &&
        (guard == nullptr ? try_add_bounds_assert(x, axis)
                          : guard->constraints.prove_in_bounds(index->value, source.extent(axis)));
    if (!is_in_bounds) unproven_axes.push_back(axis);
  }
  if (!unproven_axes.empty()) return lower_gather(x, unproven_axes, guard);
  const Index variables = remove_variables(x->variables, context_.fixed_variables);
  const Value fill = depends_on_guard ? ops::create_scalar_like(source, 0) : Value();
  return {create_indexed_view(source, get_read_indices(x), variables, fill), variables};
}

// Returns true, and adds shape assertions, if the bounds check depends only on sizes.
bool ExpressionLowering::try_add_bounds_assert(const Expr& x, int axis) {
  const Tensor& tensor = *x->as<ReadExpr>()->tensor;
  const SymInt& index = x->operands[axis]->as<IndexExpr>()->value;
  const Shape extents = get_variable_shape(x->variables);
  const auto range = compute_range(index, x->variables, extents);
  if (!range) return false;
  if (get_element_count(extents) == 0) return true;
  const SymInt& extent = tensor.type.shape[axis];
  for (const auto& [reached, excess] :
       {std::pair(range->min_value, -range->min_value),
        std::pair(range->max_value, range->max_value + 1 - extent)}) {
    const std::string message = fmt::format(
        "the index {} reaches {}, which is out of range for axis {} of {} with type {}",
        to_string(index), to_string(reached), axis, tensor.name, to_string(tensor.type));
    if (is_provably_less(0, excess)) throw InvalidInput(message);
    // If any extent is zero, nothing is read.
    SymInt violation = max(excess, 0);
    for (const SymInt& item : extents) violation = min(violation, item);
    context_.assert_graph.add_shape_assert(violation, message);
  }
  return true;
}

IndexedValue ExpressionLowering::lower_gather(const Expr& x, const ir::Axes& axes,
                                              const Guard* guard) {
  Index variables;
  for (const Expr& index : x->operands)
    variables = merge_variables(variables, get_guarded_variables(index, guard));
  for (const Guard* enclosing = guard; enclosing != nullptr; enclosing = enclosing->outer)
    variables =
        merge_variables(variables, get_guarded_variables(enclosing->condition, enclosing->outer));

  Value mask = create_indexed_view(
      ops::create_scalar(context_.graph, ir::Scalar::from_integer(ir::kBool, 1)), {}, variables);
  for (const Guard* enclosing = guard; enclosing != nullptr; enclosing = enclosing->outer) {
    Value condition_mask = lower_over_variables(enclosing->condition, variables, enclosing->outer);
    if (!enclosing->is_true_branch)
      condition_mask = ops::apply_op(ScalarOp::kNot, {condition_mask});
    mask =
        enclosing == guard ? condition_mask : ops::apply_op(ScalarOp::kAnd, {mask, condition_mask});
  }
  ir::Values operands = {context_.get_tensor_value(x->as<ReadExpr>()->tensor), mask};
  ir::IndexMap source{variables, get_read_indices(x)};
  for (const int axis : axes) {
    operands.push_back(lower_over_variables(x->operands[axis], variables, guard));
    source.image[axis] = 0;
  }
  const Shape shape = get_variable_shape(variables);
  const ir::Gather attrs{ir::IndexMap::from_function(shape, std::cref(source)), axes, true};
  return {context_.graph.add(attrs, operands, {x->dtype, shape}), variables};
}

// A select between an element and a literal, conditioned on the bounds check, is a pad.
std::optional<IndexedValue> ExpressionLowering::match_padding(const Expr& x) {
  if (x->as<SelectExpr>() == nullptr) return std::nullopt;
  const bool is_true_branch = x->operands[1]->as<ReadExpr>() != nullptr;
  const Expr& element = x->operands[is_true_branch ? 1 : 2];
  const Expr& fill = x->operands[is_true_branch ? 2 : 1];
  if (element->as<ReadExpr>() == nullptr || fill->as<LiteralExpr>() == nullptr ||
      contains(context_.carried_expressions, element)) {
    return std::nullopt;
  }
  IndexConstraints constraints;
  constraints.add_condition(x->operands[0], is_true_branch);
  const TensorPtr& tensor = element->as<ReadExpr>()->tensor;
  std::vector<SymInt> bounds;
  for (size_t axis = 0; axis < element->operands.size(); ++axis) {
    const auto* index = element->operands[axis]->as<IndexExpr>();
    const SymInt& extent = tensor->type.shape[axis];
    if (index == nullptr || !constraints.prove_in_bounds(index->value, extent)) return std::nullopt;
    bounds.insert(bounds.end(), {index->value, extent - 1 - index->value});
  }
  auto is_bound = [&](const SymInt& constraint) { return contains(bounds, constraint); };
  if (!constraints.is_complete || !std::ranges::all_of(constraints.nonnegative, is_bound))
    return std::nullopt;
  const Index variables = remove_variables(element->variables, context_.fixed_variables);
  return IndexedValue{
      create_indexed_view(context_.get_tensor_value(tensor), get_read_indices(element), variables,
                          lower_cached(fill, nullptr).value),
      variables};
}

IndexedValue ExpressionLowering::lower_reduction(const Expr& x, const Guard* guard) {
  const auto& [op, axes] = *x->as<ReduceExpr>();
  const Expr& terms = x->operands[0];
  assert_nonnegative_extents(context_.assert_graph, axes);
  if (contains(context_.carried_expressions, x)) {
    if (carried_terms_.value) {
      throw_unsupported(
          "a scheduled reduction that may read out of range is used under two different "
          "conditions; move it to a separate compute");
    }
    carried_terms_ = lower_cached(terms, guard);
    return context_.carried;
  }
  if (op == ScalarOp::kAdd && context_.match_contractions) {
    const auto factors =
        map(collect_factors(terms), [&](const Expr& item) { return lower_cached(item, guard); });
    if (auto product = try_contract(factors, axes)) return *product;
  }
  return reduce_axes(op, lower_cached(terms, guard), axes);
}

void assert_nonnegative_extents(ir::Graph& graph, const AxisList& axes) {
  for (const Axis& axis : axes) {
    ops::require_nonnegative(graph, axis.extent,
                             fmt::format("the extent of {}, which is {}, cannot be negative",
                                         axis.name, to_string(axis.extent)));
  }
}

}  // namespace tensmith::kernel
