#include "frontends/kernel_dsl/lowering.h"

#include <set>

#include "frontends/common/error_handling.h"
#include "frontends/kernel_dsl/functions.h"
#include "frontends/kernel_dsl/schedule.h"
#include "ir/graph/shape_arithmetic.h"
#include "ops/control/control_flow.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::kernel {
namespace {

using ir::ScalarOp;
using ir::Value;
using ir::Values;

// The transitive sources of `results`, in a deterministic topological order.
std::vector<TensorPtr> collect_dependencies(const std::vector<TensorPtr>& results) {
  std::vector<TensorPtr> tensors;
  std::set<TensorPtr> seen;
  auto add_tensor = [&](const TensorPtr& tensor) {
    if (seen.insert(tensor).second) tensors.push_back(tensor);
  };
  std::ranges::for_each(results, add_tensor);
  for (size_t next = 0; next < tensors.size();)
    std::ranges::for_each(tensors[next++]->sources, add_tensor);
  std::ranges::stable_sort(tensors, {}, [](const TensorPtr& tensor) { return tensor->depth; });
  return tensors;
}

class KernelLowering {
 public:
  explicit KernelLowering(ir::Graph& graph) : graph_(graph) {}

  Values run(const KernelDefinition& definition, const Values& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      values_[definition.arguments[i]] = arguments[i];
      for (const SymInt& extent : arguments[i].shape())
        for_each_variable(extent, [&](const ir::AtomPtr& size) { sizes_.insert(size); });
    }
    for (const auto& [residual, message] : definition.shape_asserts) {
      check_sizes_in_scope({residual});
      graph_.add_shape_assert(residual, message);
    }
    // Inside a model, attribute the nodes to the model's node rather than to the tensor.
    const std::string node = graph_.source_node();
    for (const TensorPtr& tensor : collect_dependencies(definition.results)) {
      graph_.set_source_node(node.empty() ? tensor->name : node);
      if (const auto* constant = std::get_if<ir::Constant>(&tensor->definition)) {
        values_[tensor] = graph_.add_constant(tensor->type, constant->data);
      } else if (tensor->get_stage() != nullptr) {
        frontends::with_error_context(tensor->name,
                                      [&] { values_[tensor] = lower_stage(*tensor); });
      }
    }
    graph_.set_source_node(node);
    return map(definition.results, std::cref(get_tensor_value_));
  }

 private:
  Value lower_stage(const Tensor& tensor) {
    const Stage& stage = *tensor.get_stage();
    std::ranges::for_each(tensor.sources, get_tensor_value_);
    check_sizes_in_scope(tensor.type.shape);
    traverse_expressions(get_roots(stage), [&](const Expr& x) {
      if (const auto* index_expr = x->as<IndexExpr>()) check_sizes_in_scope({index_expr->value});
      if (const auto* reduction = x->as<ReduceExpr>())
        check_sizes_in_scope(get_extents(reduction->axes));
      return true;
    });
    assert_nonnegative_extents(graph_, stage.axes);
    Value value = stage.recurrence ? lower_scan(tensor) : lower_over_stage(stage.element, stage);
    for (const auto& [device, schedule] : tensor.schedules)
      value = add_nest(graph_, tensor, *schedule, get_tensor_value_, value);
    return value;
  }

  void check_sizes_in_scope(const Shape& formulas) const {
    for (const SymInt& formula : formulas) {
      for_each_variable(formula, [&](const ir::AtomPtr& variable) {
        if (!variable->extent && !sizes_.contains(variable))
          throw_invalid_input("the size {} belongs to another kernel", variable->name);
      });
    }
  }

  Value lower_over_stage(const Expr& x, const Stage& stage) {
    return ExpressionLowering({graph_, get_tensor_value_})
        .lower_over_variables(x, get_variables(stage.axes));
  }

  Value lower_scan(const Tensor& tensor) {
    const Stage& stage = *tensor.get_stage();
    if (!is_elementwise_scan(stage)) return lower_sequential_scan(stage);
    if (const Value running = match_prefix_scan(stage)) return running;
    return add_nest(graph_, tensor, Schedule(tensor, Schedule::DeviceKind::kAny),
                    get_tensor_value_);
  }

  // Prefix sums and products use the Scan primitive, which is more accurate on long axes.
  Value match_prefix_scan(const Stage& stage) {
    const auto& [axis, previous, initial] = *stage.recurrence;
    const Expr& step = stage.element;
    if (!is_call(step, "add") && !is_call(step, "multiply")) return {};
    const ScalarOp op = is_call(step, "add") ? ScalarOp::kAdd : ScalarOp::kMul;
    if (!initial->variables.empty() || initial->may_be_out_of_bounds) return {};
    const Value start =
        ExpressionLowering({graph_, get_tensor_value_}).lower_over_variables(initial, {});
    if (get_splat_value(graph_, start.id()) != get_reduction_identity(op, step->dtype)) return {};
    for (const int operand_index : {0, 1}) {
      const auto* access = step->operands[operand_index]->as<ReadExpr>();
      const Expr& terms = step->operands[1 - operand_index];
      if (access == nullptr || access->tensor != previous ||
          !find_reads({.element = terms}, *previous).empty()) {
        continue;
      }
      const Value all = lower_over_stage(terms, stage);
      return graph_.add(ir::Scan{op, axis}, {all}, all.type());
    }
    return {};
  }

  // A step that reads other previous elements needs the entire previous step, so emit a host loop.
  Value lower_sequential_scan(const Stage& stage) {
    const Recurrence& recurrence = *stage.recurrence;
    const Axis& time = stage.axes[recurrence.axis];
    Index non_scan_variables = get_variables(stage.axes);
    non_scan_variables.erase(non_scan_variables.begin() + recurrence.axis);
    const Value start = ExpressionLowering({graph_, get_tensor_value_})
                            .lower_over_variables(recurrence.initial, non_scan_variables);
    auto build_step = [&](ops::BodyBuilder& region, const SymInt& iteration,
                          const Values& carried) {
      auto get_body_value = [&](const TensorPtr& tensor) {
        return tensor == recurrence.previous ? carried[0]
                                             : region.capture(get_tensor_value_(tensor));
      };
      const Value next = ExpressionLowering({.graph = region.graph(),
                                             .get_tensor_value = get_body_value,
                                             .assert_graph = graph_,
                                             .fixed_variables = {time.variable},
                                             .fixed_values = {iteration}})
                             .lower_over_variables(stage.element, non_scan_variables);
      return ops::IterationResult{.carried = {next}, .stacked = {next}};
    };
    const Value stacked = ops::create_loop(graph_, time.extent, {}, {start}, build_step)[1];
    return ops::assume_shape(ops::move_axis(stacked, 0, recurrence.axis), get_extents(stage.axes));
  }

  ir::Graph& graph_;
  std::map<TensorPtr, Value> values_;
  std::set<ir::AtomPtr> sizes_;
  const TensorValues get_tensor_value_ = [this](const TensorPtr& tensor) {
    if (!values_.contains(tensor)) {
      throw_invalid_input(
          "tensor {} belongs to another kernel or to a scan's step function, and is out of scope",
          tensor->name);
    }
    return values_.at(tensor);
  };
};

class KernelFrontend : public frontends::Frontend {
 public:
  explicit KernelFrontend(KernelDefinition definition) : definition_(std::move(definition)) {}

 private:
  frontends::ImportedModel convert_model() override {
    ir::Graph graph;
    auto add_input = [&](const TensorPtr& x) { return graph.add_input(x->name, x->type); };
    const Values results = lower_kernel(graph, definition_, map(definition_.arguments, add_input));
    for (size_t i = 0; i < results.size(); ++i)
      graph.add_output(fmt::format("output_{}", i), results[i]);
    return {std::move(graph)};
  }

  KernelDefinition definition_;
};

}  // namespace

ir::ShapeAssert make_shape_assert(const Expr& condition, const std::string& message) {
  ir::Graph scratch_graph;
  const auto condition_values =
      condition->is_weak && condition->dtype.is_bool()
          ? get_static_integers(
                ExpressionLowering({scratch_graph, {}}).lower_over_variables(condition, {}).node())
          : std::nullopt;
  if (!condition_values)
    throw_invalid_input("the condition of require() must compare only integers and sizes");
  scratch_graph.add_shape_assert(1 - condition_values->front(), message);
  return {1 - condition_values->front(), message};
}

Values lower_kernel(ir::Graph& graph, const KernelDefinition& definition, const Values& arguments) {
  return KernelLowering(graph).run(definition, arguments);
}

std::unique_ptr<frontends::Frontend> create_frontend(KernelDefinition definition,
                                                     const frontends::ImportOptions& options) {
  if (!options.shapes.empty() || !options.values.empty()) {
    throw_invalid_input(
        "shapes and values are not supported for a kernel; its inputs are fixed by tracing");
  }
  return std::make_unique<KernelFrontend>(std::move(definition));
}

}  // namespace tensmith::kernel
