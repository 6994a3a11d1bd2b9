#include "frontends/aten/symbols.h"

#include "frontends/common/input_shapes.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::aten {
namespace {

using ir::Shape;
using ir::SymInt;
using ir::Value;

bool is_single_symbol(const std::optional<Polynomial>& extent) {
  return extent && extent->size() == 1 && extent->front().first == 1 &&
         extent->front().second.size() == 1;
}

}  // namespace

ir::DType parse_dtype(const std::string& name) {
  using namespace ir;  // NOLINT(google-build-using-namespace)
  for (const DType dtype :
       {kFloat32, kInt64, kBool, kFloat64, kInt8, kInt16, kInt32, kUInt8, kUInt16, kUInt32, kUInt64,
        kFloat16, kBFloat16, kFloat8E4M3FN, kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw_unsupported("the element type {} is not supported", name);
}

ir::TensorType get_weight_type(const Weight& weight) {
  return {parse_dtype(weight.type.dtype),
          map(weight.type.shape, [](const auto& extent) { return SymInt(extent->front().first); })};
}

std::optional<SymInt> SymbolTable::evaluate_polynomial(
    const std::optional<Polynomial>& polynomial) const {
  if (!polynomial) return std::nullopt;
  SymInt total = 0;
  for (const auto& [coefficient, factors] : *polynomial) {
    SymInt term = coefficient;
    for (const std::string& factor : factors) {
      const auto it = values_.find(factor);
      if (it == values_.end()) return std::nullopt;
      term *= it->second;
    }
    total += term;
  }
  return total;
}

void SymbolTable::solve_for_symbol(const Polynomial& polynomial, const SymInt& value) {
  Polynomial variable = polynomial;
  std::erase_if(variable, [](const auto& term) { return term.second.empty(); });
  if (variable.size() != 1 || variable[0].second.size() != 1 || variable[0].first < 1) return;
  int64_t offset = 0;
  for (const auto& [coefficient, factors] : polynomial) offset += factors.empty() ? coefficient : 0;
  values_.try_emplace(variable[0].second[0], floor_div(value - offset, variable[0].first));
}

ir::Values SymbolTable::add_inputs(ir::Graph& graph, const std::vector<Parameter>& parameters,
                                   const InputShapes& user_shapes) {
  validate_input_shapes(user_shapes, map(parameters, [](const Parameter& input) {
                          return InputRank(input.input_name, input.type.shape.size());
                        }));
  auto for_each_extent = [&](auto visit) {
    for (const Parameter& input : parameters) {
      const auto sizes = user_shapes.find(input.input_name);
      for (size_t axis = 0; axis < input.type.shape.size(); ++axis) {
        const bool has_user_size = sizes != user_shapes.end() && sizes->second[axis] >= 0;
        visit(input.input_name, input.type.shape[axis],
              has_user_size ? SymInt(sizes->second[axis])
                            : create_input_size(input.input_name, axis));
      }
    }
  };
  // Priority: user-specified sizes, then extents that are one symbol, then expressions like 2 * n.
  for_each_extent([&](const auto& /*input*/, const auto& extent, const SymInt& input_extent) {
    if (extent && input_extent.is_constant()) solve_for_symbol(*extent, input_extent);
  });
  for_each_extent([&](const auto& /*input*/, const auto& extent, const SymInt& input_extent) {
    if (is_single_symbol(extent)) solve_for_symbol(*extent, input_extent);
  });
  std::map<std::string, Shape> shapes;
  for_each_extent([&](const std::string& input, const auto& extent, const SymInt& input_extent) {
    const auto evaluated = evaluate_polynomial(extent);
    const bool is_shared = evaluated && !input_extent.is_constant() &&
                           (evaluated->is_constant() || is_single_symbol(extent));
    shapes[input].push_back(is_shared ? *evaluated : input_extent);
    if (extent) solve_for_symbol(*extent, input_extent);
  });
  return map(parameters, [&](const Parameter& input) {
    graph.set_source_node(fmt::format("input {:?}", input.input_name));
    const ir::TensorType type{parse_dtype(input.type.dtype), shapes[input.input_name]};
    return apply_recorded_shape(graph.add_input(input.input_name, type), input.type);
  });
}

Value SymbolTable::apply_recorded_shape(Value value, const Type& recorded) {
  // A squeeze removes an axis that was dynamic during export if `shapes` fixes it to 1.
  if (std::ssize(recorded.shape) != value.rank()) {
    throw_invalid_input("the model was exported for a result of rank {}, got {}",
                        recorded.shape.size(), to_string(value.type()));
  }
  Shape shape = value.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_single_symbol(recorded.shape[axis]))
      solve_for_symbol(*recorded.shape[axis], shape[axis]);
    const auto extent = evaluate_polynomial(recorded.shape[axis]);
    if (!extent || *extent == shape[axis]) continue;
    ops::require_equal(value.graph(), shape[axis], *extent,
                       fmt::format("the model was exported with axis {} of {} equal to {}", axis,
                                   to_string(value.type()), to_string(*extent)));
    if (!shape[axis].is_constant() && is_provably_nonnegative(*extent)) shape[axis] = *extent;
  }
  return ops::assume_shape(value, shape);
}

}  // namespace tensmith::aten
