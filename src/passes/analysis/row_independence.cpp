// A backward dataflow analysis. Each output must be row-wise along axis 0; a node that must be
// row-wise or batch-invariant imposes one of these two constraints on each of its operands.
#include "passes/analysis/row_independence.h"

#include <cstring>
#include <map>
#include <stdexcept>
#include <utility>

#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

// Index i along `axis` belongs to row (i // stride) % batch_size.
struct BatchAxis {
  int axis;
  SymInt stride;
  bool operator==(const BatchAxis&) const = default;
};

// Without a batch axis, the tensor must depend on neither the inputs' values nor the batch size.
using Constraint = std::optional<BatchAxis>;

// The main graph, or a body of a ControlFlow node.
struct Scope {
  const Graph& graph;
  Scope* parent;
  NodeId control;                                    // In the parent.
  std::vector<std::vector<Constraint>> constraints;  // By node.
  std::map<NodeId, std::vector<Scope*>> bodies;
};

// With fixed sizes, an arange has been evaluated already.
std::optional<SymInt> match_arithmetic_progression(const Node& node, const Index& index) {
  auto get_element = [&](int64_t i) -> SymInt {
    if (const auto* sizes = node.as<Sizes>()) return sizes->values[i];
    return Scalar::load(kInt64, node.as<Constant>()->data.get() + i * sizeof(int64_t)).to_integer();
  };
  const int64_t count = get_element_count(node.shape()).value();
  if (count == 0) return std::nullopt;
  const SymInt step = count > 1 ? get_element(1) - get_element(0) : 0;
  for (int64_t i = 2; i < count; ++i) {
    if (get_element(i) - get_element(i - 1) != step) return std::nullopt;
  }
  return get_element(0) + step * ravel_index(index, node.shape());
}

// The value of an int64 tensor at `index`, if it is a formula of the index, as in x[arange(n), i].
std::optional<SymInt> find_index_formula(const Graph& graph, NodeId id, const Index& index,
                                         int max_depth = 8) {
  const Node& node = graph[id];
  if (node.type.dtype != kInt64 || max_depth == 0) return std::nullopt;
  if (const auto* iota = node.as<Iota>()) return iota->value(index)[0];
  if (node.is<Constant>() || node.is<Sizes>()) return match_arithmetic_progression(node, index);
  auto evaluate_operand = [&](NodeId operand, const Index& operand_index) {
    return find_index_formula(graph, operand, operand_index, max_depth - 1);
  };
  if (node.is_unpadded_view())
    return evaluate_operand(node.operands[0], node.as<View>()->source(index));
  if (node.is(ScalarOp::kAdd) || node.is(ScalarOp::kMul)) {
    const auto lhs = evaluate_operand(node.operands[0], index);
    const auto rhs = lhs ? evaluate_operand(node.operands[1], index) : std::nullopt;
    if (rhs) return node.is(ScalarOp::kAdd) ? *lhs + *rhs : *lhs * *rhs;
  }
  if (const auto* concat = node.as<Concat>()) {
    Index local = index;
    for (const NodeId operand : node.operands) {
      const SymInt& extent = graph[operand].shape()[concat->axis];
      if (is_provably_less(local[concat->axis], extent)) return evaluate_operand(operand, local);
      local[concat->axis] += -extent;
      if (!is_provably_nonnegative(local[concat->axis])) break;
    }
  }
  return std::nullopt;
}

class RowProver {
 public:
  explicit RowProver(const SymInt& batch_size)
      : batch_size_(batch_size), row_(SymInt::create_index(batch_size)) {}

  bool prove_graph(const Graph& graph) {
    for (const NamedNode& input : graph.inputs()) {
      if (graph[input.node].rank() == 0) return false;
      // Exporters often name each input's batch axis differently.
      const Atom* variable = graph[input.node].shape()[0].as_atom();
      if (variable != nullptr && variable->kind == Atom::Kind::kVariable)
        aliases_[variable->id] = batch_size_;
    }
    Scope* main = add_scope(graph, nullptr, 0);
    if (main == nullptr) return false;
    for (const NamedNode& output : graph.outputs()) {
      const Shape& shape = graph[output.node].shape();
      if (shape.empty() || resolve_aliases(shape[0]) != batch_size_) return false;
      add_constraint(*main, output.node, BatchAxis{0, 1});
    }
    while (!worklist_.empty()) {
      const auto [scope, id, constraint] = worklist_.back();
      worklist_.pop_back();
      const auto index = make_index(scope->graph[id].shape(), constraint);
      if (!index || !propagate_constraint(*scope, id, constraint, *index)) return false;
    }
    return true;
  }

 private:
  // Constrains what determines sizes and control flow. Null if that rules out a proof.
  Scope* add_scope(const Graph& graph, Scope* parent, NodeId control_id) {
    Scope& scope = scopes_.emplace_back(Scope{graph, parent, control_id});
    scope.constraints.resize(graph.size());
    const std::vector<bool> live = graph.compute_live_nodes();
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (const auto* binding = node.as<BindSymbolicSize>()) {
        if (const auto* sizes = graph[node.operands[0]].as<Sizes>()) {
          aliases_[binding->variable.as_atom()->id] = resolve_aliases(sizes->values[0]);
        } else {
          add_constraint(scope, node.operands[0], std::nullopt);
        }
      }
      const auto* control = node.as<ControlFlow>();
      if (control == nullptr || !live[id]) continue;
      if (!control->variables.empty() || !is_invariant(control->max_trip_count.value_or(0)))
        return nullptr;
      add_constraint(scope, node.operands[0], std::nullopt);
      for (const auto& body : control->bodies) {
        Scope* inner = add_scope(*body, &scope, id);
        if (inner == nullptr) return nullptr;
        if (control->iteration) constrain_output(*inner, 0, std::nullopt);
        scope.bodies[id].push_back(inner);
      }
    }
    return &scope;
  }

  SymInt resolve_aliases(const SymInt& value) const {
    return substitute(value, [&](const Atom& variable) -> std::optional<SymInt> {
      const auto it = aliases_.find(variable.id);
      return it == aliases_.end() ? std::nullopt : std::optional(it->second);
    });
  }

  bool is_invariant(const SymInt& value) const {
    const SymInt resolved = resolve_aliases(value);
    return !depends_on(resolved, row_) &&
           (batch_size_.is_constant() || !depends_on(resolved, batch_size_));
  }

  bool are_invariant(const std::vector<SymInt>& values) const {
    return std::ranges::all_of(values, [&](const SymInt& value) { return is_invariant(value); });
  }

  void add_constraint(Scope& scope, NodeId id, const Constraint& constraint) {
    if (contains(scope.constraints[id], constraint)) return;
    scope.constraints[id].push_back(constraint);
    worklist_.emplace_back(&scope, id, constraint);
  }

  void constrain_output(Scope& scope, int output_index, const Constraint& constraint) {
    add_constraint(scope, scope.graph.outputs()[output_index].node, constraint);
  }

  // A symbolic index into row `row_`; nullopt if the shape violates the constraint.
  std::optional<Index> make_index(const Shape& declared, const Constraint& constraint) const {
    Shape shape = map(declared, [&](const SymInt& extent) { return resolve_aliases(extent); });
    if (constraint) {
      const SymInt period = batch_size_ * constraint->stride;
      const SymInt period_count = floor_div(shape[constraint->axis], period);
      if (period_count * period != shape[constraint->axis]) return std::nullopt;
      shape[constraint->axis] = period_count;
    }
    if (!are_invariant(shape)) return std::nullopt;
    Index index = create_index_variables(shape);
    if (constraint) {
      const auto& [axis, stride] = *constraint;
      index[axis] = (index[axis] * batch_size_ + row_) * stride + SymInt::create_index(stride);
    }
    return index;
  }

  // Constrains an operand that is read at `source`.
  bool constrain_source(Scope& scope, NodeId id, const Index& source, bool is_in_bounds) {
    Constraint constraint;
    for (int axis = 0; axis < std::ssize(source); ++axis) {
      const SymInt coordinate = resolve_aliases(source[axis]);
      if (is_invariant(coordinate)) continue;
      const auto stride = get_stride_along(coordinate, row_);
      if (constraint || !stride || !is_stride(*stride)) return false;
      const SymInt period = batch_size_ * *stride;
      const SymInt offset = coordinate - row_ * *stride;
      if (is_in_bounds && resolve_aliases(scope.graph[id].shape()[axis]) == period) {
        // The first and the last row are in bounds, so 0 <= offset < stride.
        if (!is_invariant(offset)) return false;
      } else {
        const SymInt inner = batch_size_.is_constant()
                                 ? floor_mod(offset, period)
                                 : substitute(offset, Index{batch_size_}, Index{0});
        const SymInt outer = floor_div(offset - inner, period);
        if (outer * period + inner != offset || !are_invariant({outer, inner}) ||
            !is_provably_nonnegative(inner) || !is_provably_less(inner, *stride)) {
          return false;
        }
      }
      constraint = BatchAxis{axis, *stride};
    }
    add_constraint(scope, id, constraint);
    return true;
  }

  bool is_stride(const SymInt& stride) const {
    bool has_index = false;
    for_each_variable(stride, [&](const AtomPtr& atom) { has_index |= atom->extent.has_value(); });
    return !has_index && stride != 0 && is_invariant(stride) && is_provably_nonnegative(stride);
  }

  // Exporters fold a broadcast to a fixed batch size into a constant.
  bool has_equal_rows(const Node& node, const BatchAxis& batch_axis) const {
    const Constant& constant = *node.as<Constant>();
    if (constant.bytes == 0) return true;
    if (!batch_size_.is_constant() || !batch_axis.stride.is_constant()) return false;
    const size_t row_bytes = (get_element_count(subrange(node.shape(), batch_axis.axis + 1)) *
                              batch_axis.stride * node.type.dtype.get_byte_size())
                                 .value();
    const size_t period_bytes = row_bytes * batch_size_.value();
    for (size_t offset = 0; offset < constant.bytes; offset += period_bytes) {
      const std::byte* first = constant.data.get() + offset;
      if (std::memcmp(first, first + row_bytes, period_bytes - row_bytes) != 0) return false;
    }
    return true;
  }

  bool propagate_input(Scope& scope, const Node& node, const Constraint& constraint) {
    if (scope.parent == nullptr)
      return constraint == BatchAxis{0, 1} && resolve_aliases(node.shape()[0]) == batch_size_;
    const int input_index = node.as<Input>()->index;
    const Node& control = scope.parent->graph[scope.control];
    add_constraint(*scope.parent, control.operands[1 + input_index], constraint);
    if (input_index < control.as<ControlFlow>()->carried_count)
      constrain_output(scope, 1 + input_index, constraint);
    return true;
  }

  bool propagate_result(Scope& scope, const Node& node, Constraint constraint) {
    const int result_index = node.as<Result>()->index;
    const ControlFlow& control = *scope.graph[node.operands[0]].as<ControlFlow>();
    for (Scope* body : scope.bodies.at(node.operands[0])) {
      if (!control.iteration) {
        constrain_output(*body, result_index, constraint);
      } else if (result_index < control.carried_count) {
        add_constraint(*body, body->graph.inputs()[result_index].node, constraint);
      } else {
        if (constraint && constraint->axis-- == 0) return false;  // Stacked along axis 0.
        constrain_output(*body, 1 + result_index, constraint);
      }
    }
    return true;
  }

  bool propagate_gather(Scope& scope, const Node& node, const Constraint& constraint,
                        const Index& index) {
    const Gather& gather = *node.as<Gather>();
    Index source = gather.source(index);
    for (size_t i = 1; i < node.operands.size(); ++i) {
      const auto formula = gather.is_strict || i > gather.axes.size()
                               ? std::nullopt
                               : find_index_formula(scope.graph, node.operands[i], index);
      if (formula && is_provably_nonnegative(resolve_aliases(*formula))) {
        source[gather.axes[i - 1]] = *formula;
      } else {
        add_constraint(scope, node.operands[i], constraint);
      }
    }
    return constrain_source(scope, node.operands[0], source, !gather.is_strict);
  }

  bool propagate_scatter(Scope& scope, const Node& node, const Constraint& constraint) {
    const Scatter& scatter = *node.as<Scatter>();
    Index target = scatter.target.image;
    Constraint updates;
    if (constraint) {
      const SymInt variable = std::exchange(target[constraint->axis], 0);
      const auto it = std::ranges::find(scatter.target.variables, variable);
      if (variable.is_constant() || it == scatter.target.variables.end() ||
          contains(scatter.axes, constraint->axis) ||
          std::ranges::any_of(target, [&](const SymInt& i) { return depends_on(i, variable); })) {
        return false;
      }
      updates = {static_cast<int>(it - scatter.target.variables.begin()), constraint->stride};
    }
    add_constraint(scope, node.operands[0], constraint);
    for (const NodeId operand : subrange(node.operands, 1)) add_constraint(scope, operand, updates);
    return are_invariant(target);
  }

  bool propagate_constraint(Scope& scope, NodeId id, const Constraint& constraint,
                            const Index& index) {
    const Node& node = scope.graph[id];
    auto constrain_operands = [&](const Constraint& each) {
      for (const NodeId operand : node.operands) add_constraint(scope, operand, each);
      return true;
    };
    if (node.is<Input>()) return propagate_input(scope, node, constraint);
    if (node.is<Constant>()) return !constraint || has_equal_rows(node, *constraint);
    if (const auto* sizes = node.as<Sizes>()) return !constraint && are_invariant(sizes->values);
    if (const auto* iota = node.as<Iota>()) return are_invariant(iota->value(index));
    if (const auto* view = node.as<View>()) {
      if (node.is_padding()) add_constraint(scope, node.operands[1], std::nullopt);
      return constrain_source(scope, node.operands[0], view->source(index),
                              node.is_unpadded_view());
    }
    if (node.is<Gather>()) return propagate_gather(scope, node, constraint, index);
    if (node.is<Scatter>()) return propagate_scatter(scope, node, constraint);
    if (node.is<Result>() && scope.graph[node.operands[0]].is<ControlFlow>())
      return propagate_result(scope, node, constraint);
    // make_index rejects an operand of a Concat along the batch axis that splits a period.
    if (!constraint || node.is<Elementwise>() || node.is<Concat>())
      return constrain_operands(constraint);

    const auto& [axis, stride] = *constraint;
    if (const auto* reduce = node.as<Reduce>()) {
      const int operand_rank = scope.graph[node.operands[0]].rank();
      return constrain_operands(
          BatchAxis{get_complement_axes(reduce->axes, operand_rank)[axis], stride});
    }
    if (const auto* scan = node.as<Scan>())
      return axis != scan->axis && constrain_operands(constraint);
    const bool is_last_axis = axis == node.rank() - 1;
    if (node.is<Sort>()) return !is_last_axis && constrain_operands(constraint);
    if (!node.is_contraction_or_conv() || node.operands.size() != 2) return false;

    Constraint lhs = constraint;
    Constraint rhs;
    if (const auto* contraction = node.as<Contraction>()) {
      if (contraction->is_depthwise || !contraction->has_layout<RowMajorLayout>()) return false;
      if (axis < contraction->batch_rank) rhs = constraint;
      if (is_last_axis) {
        lhs.reset();
        rhs = {contraction->batch_rank + contraction->reduction_rank, stride};
      }
    } else if (axis != 0) {
      return false;
    }
    add_constraint(scope, node.operands[0], lhs);
    add_constraint(scope, node.operands[1], rhs);
    return true;
  }

  SymInt batch_size_;
  SymInt row_;
  std::unordered_map<uint64_t, SymInt> aliases_;  // By variable id.
  std::deque<Scope> scopes_;
  std::vector<std::tuple<Scope*, NodeId, Constraint>> worklist_;
};

}  // namespace

bool prove_row_independence(const Graph& graph) {
  if (graph.inputs().empty()) return false;
  const Shape& shape = graph[graph.inputs()[0].node].shape();
  if (shape.empty()) return false;
  const Atom* variable = shape[0].as_atom();
  const bool is_dynamic = variable != nullptr && variable->kind == Atom::Kind::kVariable;
  if (!is_dynamic && (!shape[0].is_constant() || shape[0].value() < 2)) return false;
  try {
    return RowProver(shape[0]).prove_graph(graph);
  } catch (const std::overflow_error&) {
    return false;  // The model's own index arithmetic wraps, which SymInt cannot express.
  }
}

}  // namespace tensmith::passes
