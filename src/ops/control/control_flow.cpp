#include "ops/control/control_flow.h"

#include "ir/program/plan.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

Value normalize_condition(Graph& graph, Value condition) {
  if (!condition) return create_scalar(graph, Scalar::from_integer(ir::kBool, 1));
  if (!condition.dtype().is_bool())
    throw_invalid_input("the condition must be bool, got {}", to_string(condition.type()));
  return reshape(condition, {});
}

void require_same_dtype_and_rank(const ir::TensorType& a, const ir::TensorType& b,
                                 const char* context) {
  if (a.dtype != b.dtype)
    throw_invalid_input("a result must have the same dtype {}, got {} and {}", context,
                        to_string(a), to_string(b));
  if (a.shape.size() != b.shape.size()) {
    throw_unsupported("a result must have the same rank {}, got {} and {}", context, to_string(a),
                      to_string(b));
  }
}

SymInt create_extent_variable(const Graph& graph, ir::ControlFlow& control) {
  return control.variables.emplace_back(
      SymInt::create_size(fmt::format("found{}_{}", graph.size(), control.variables.size())));
}

Values add_control_node(Value condition, const ir::ControlFlow& control, const Values& operands) {
  Graph& graph = condition.graph();
  const Value node = graph.add(control, concatenate(Values{condition}, operands), condition.type());
  return map(iota_vector(0, control.results.size()), [&](int index) {
    return graph.add(ir::Result{index}, {node}, control.results[index]);
  });
}

// Replaces each loop-carried extent that `next` changes by a variable. Returns whether any changed.
bool generalize_carried_shapes(const Graph& graph, ir::ControlFlow& control, const Values& next) {
  if (std::ssize(next) != control.carried_count)
    throw_invalid_input("the loop body must return {} loop-carried value(s), got {}",
                        control.carried_count, next.size());
  const size_t previous_count = control.variables.size();
  for (int i = 0; i < control.carried_count; ++i) {
    require_same_dtype_and_rank(control.results[i], next[i].type(), "in all iterations");
    for (int axis = 0; axis < next[i].rank(); ++axis) {
      SymInt& extent = control.results[i].shape[axis];
      if (extent != next[i].extent(axis) && !contains(control.variables, extent))
        extent = create_extent_variable(graph, control);
    }
  }
  return control.variables.size() > previous_count;
}

}  // namespace

BodyBuilder::BodyBuilder(Graph& outer, Values& operands) : outer_(outer), operands_(operands) {
  graph_->set_source_node(outer.source_node());
  for (const Value operand : operands)
    captured_[operand.id()] = graph_->add_input("", operand.type());
}

// A search with an explicit stack, since a chain of nodes may be longer than the call stack allows.
bool BodyBuilder::is_compile_time_value(Value outer) {
  std::vector<ir::NodeId> stack = {outer.id()};
  while (!stack.empty()) {
    const ir::Node& node = outer_[stack.back()];
    const auto unresolved_operand = std::ranges::find_if(node.operands, [&](ir::NodeId id) {
      const auto it = is_compile_time_.find(id);
      return it == is_compile_time_.end() || !it->second;
    });
    const bool may_be_compile_time =
        is_static(node.shape()) && !node.is<ir::Input>() && !node.is<ir::Result>();
    if (may_be_compile_time && unresolved_operand != node.operands.end() &&
        !is_compile_time_.contains(*unresolved_operand)) {
      stack.push_back(*unresolved_operand);
    } else {
      is_compile_time_[stack.back()] =
          may_be_compile_time && unresolved_operand == node.operands.end();
      stack.pop_back();
    }
  }
  return is_compile_time_[outer.id()];
}

Value BodyBuilder::capture(Value outer) {
  internal_assert(&outer.graph() == &outer_,
                  "captured node {} must belong to the directly enclosing graph", outer.id());
  if (const auto inner = captured_.find(outer.id()); inner != captured_.end()) return inner->second;
  if (!is_compile_time_value(outer)) {
    operands_.push_back(outer);
    return captured_[outer.id()] = graph_->add_input("", outer.type());
  }
  const Values operands =
      map(outer.node().operands, [&](ir::NodeId id) { return capture({outer_, id}); });
  return captured_[outer.id()] = graph_->add(outer.node().primitive, operands, outer.type());
}

Values BodyBuilder::get_captured_values(const std::vector<bool>& is_marked) const {
  Values values;
  for (const auto& [outer, inner] : captured_) {
    if (is_marked[inner.id()]) values.emplace_back(outer_, outer);
  }
  return values;
}

bool is_bound_in(const Graph& body, const SymInt& size) {
  return ir::BindingOrder(body).find_last_binding({size}) >= 0;
}

Values create_branch(Value condition, const BranchBody& then_body, const BranchBody& else_body) {
  Graph& graph = condition.graph();
  ir::ControlFlow control;
  Values operands;
  std::vector<Values> branch_results;
  for (const BranchBody* body : {&then_body, &else_body}) {
    BodyBuilder builder(graph, operands);
    for (const Value result : branch_results.emplace_back((*body)(builder)))
      builder.graph().add_output("", result);
    control.bodies.push_back(builder.shared_graph());
  }
  if (branch_results[0].size() != branch_results[1].size())
    throw_invalid_input("both branches must have the same output count, got {} and {}",
                        branch_results[0].size(), branch_results[1].size());
  for (size_t i = 0; i < branch_results[0].size(); ++i) {
    ir::TensorType& type = control.results.emplace_back(branch_results[0][i].type());
    require_same_dtype_and_rank(type, branch_results[1][i].type(), "in both branches");
    for (int axis = 0; axis < branch_results[1][i].rank(); ++axis) {
      if (type.shape[axis] != branch_results[1][i].extent(axis))
        type.shape[axis] = create_extent_variable(graph, control);
    }
  }
  return add_control_node(normalize_condition(graph, condition), control, operands);
}

Values create_loop(Graph& graph, const std::optional<SymInt>& max_trip_count, Value condition,
                   const Values& initial, const LoopBody& body) {
  const SymInt iteration = SymInt::create_size(fmt::format("iteration{}", graph.size()));
  ir::ControlFlow control{.results = map(initial, [](Value value) { return value.type(); }),
                          .iteration = iteration,
                          .max_trip_count = max_trip_count,
                          .carried_count = static_cast<int>(initial.size())};
  condition = normalize_condition(graph, condition);
  for (;;) {
    Values captured;
    BodyBuilder builder(graph, captured);
    Graph& inner = builder.graph();
    IterationResult next =
        body(builder, iteration, map(control.results, [&](const ir::TensorType& type) {
               return inner.add_input("", type);
             }));
    if (generalize_carried_shapes(graph, control, next.carried)) continue;

    next.condition = normalize_condition(inner, next.condition);
    auto is_always_true = [](Value test) {
      return get_splat_value(test.graph(), test.id()) == Scalar::from_integer(ir::kBool, 1);
    };
    const bool runs_all_trips = is_always_true(condition) && is_always_true(next.condition);
    if (runs_all_trips && !max_trip_count)
      throw_invalid_input("infinite loop: the condition is always true and there is no trip count");
    const Index loop_variables = concatenate(control.variables, Index{iteration});
    for (const Value value : next.stacked) {
      Shape shape = value.shape();
      for (SymInt& extent : shape) {
        auto is_dependency = [&](const SymInt& variable) { return depends_on(extent, variable); };
        if (is_bound_in(inner, extent) || std::ranges::any_of(loop_variables, is_dependency))
          extent = create_extent_variable(graph, control);
      }
      control.results.push_back(
          {value.dtype(),
           concatenate(Shape{runs_all_trips ? max(*max_trip_count, 0) : iteration}, shape)});
    }
    for (const Value value : concatenate(Values{next.condition}, next.carried, next.stacked))
      inner.add_output("", value);
    control.bodies = {builder.shared_graph()};
    return add_control_node(condition, control, concatenate(initial, captured));
  }
}

}  // namespace tensmith::ops
