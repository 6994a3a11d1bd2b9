#include "frontends/onnx/shared_sizes.h"

#include <map>

#include "support/containers.h"

namespace tensmith::onnx {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

struct InputAxis {
  int input;
  int axis;
  SymInt variable;
};

std::vector<InputAxis> list_dynamic_axes(const Graph& graph) {
  std::vector<InputAxis> axes;
  for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
    const Shape& shape = graph[graph.inputs()[input].node].shape();
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!shape[axis].is_constant()) axes.push_back({input, axis, shape[axis]});
    }
  }
  return axes;
}

Shape list_broadcast_operands(const SymInt& value) {
  const Atom* atom = value.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::kBroadcast) return {value};
  return concatenate(list_broadcast_operands(atom->lhs), list_broadcast_operands(atom->rhs));
}

// A partition of the input variables. Each class is represented by its first variable.
class SizeClasses {
 public:
  explicit SizeClasses(const std::vector<InputAxis>& axes) {
    std::map<std::string, SymInt> by_name;
    for (const auto& [input, axis, variable] : axes) {
      const Atom* atom = variable.as_atom();
      representatives_[atom] = variable;
      variables_by_name_[atom] =
          by_name.try_emplace(atom->name, SymInt::create_size(atom->name)).first->second;
    }
  }

  SymInt apply_classes(const SymInt& value) const {
    return apply_substitution(value, representatives_);
  }

  void merge_for_assertions(const Graph& graph) {
    for (const ShapeAssert& requirement : graph.shape_asserts()) {
      const SymInt& value = requirement.residual;
      merge_broadcast_operands(apply_classes(value));
      // min(x, 0) states an inequality.
      if (value.as_atom() == nullptr || value.as_atom()->kind != Atom::Kind::kMin) {
        merge_to_satisfy(value);
      }
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto* control = graph[id].as<ControlFlow>();
      if (control == nullptr) continue;
      for (const auto& body : control->bodies) merge_for_assertions(*body);
    }
  }

 private:
  using Substitution = std::map<const Atom*, SymInt>;

  static SymInt apply_substitution(const SymInt& value, const Substitution& substitution) {
    return substitute(value, [&](const Atom& atom) {
      const auto it = substitution.find(&atom);
      return it != substitution.end() ? std::optional(it->second) : std::nullopt;
    });
  }

  void merge_broadcast_operands(const SymInt& value) {
    for (const Term& term : value.terms()) {
      for (const AtomPtr& atom : term.factors) {
        const Shape operands = list_broadcast_operands(SymInt(atom));
        for (size_t i = 0; i < operands.size(); ++i) {
          for (size_t j = 0; j < i; ++j) merge_to_satisfy(operands[i] - operands[j]);
        }
      }
    }
  }

  // If equal names make `must_be_zero` zero, merges a minimal set of variables that does.
  void merge_to_satisfy(const SymInt& must_be_zero) {
    const SymInt value = apply_classes(must_be_zero);
    if (value == 0 || apply_substitution(value, variables_by_name_) != 0) return;
    Substitution required;
    std::vector<const Atom*> variables;
    for_each_variable(value, [&](const AtomPtr& atom) {
      const auto it = variables_by_name_.find(atom.get());
      if (it != variables_by_name_.end() && required.insert(*it).second)
        variables.push_back(atom.get());
    });
    std::ranges::sort(variables, {}, &Atom::id);
    std::map<std::string, SymInt> first_by_name;
    for (const Atom* variable : variables) {
      auto entry = required.extract(variable);
      if (apply_substitution(value, required) == 0) continue;
      required.insert(std::move(entry));
      const SymInt merged = representatives_.at(variable);
      const SymInt& first = first_by_name.try_emplace(variable->name, merged).first->second;
      for (auto& [member, representative] : representatives_) {
        if (representative == merged) representative = first;
      }
    }
  }

  Substitution representatives_;
  Substitution variables_by_name_;  // To one variable for each name.
};

// Proves that where `size` is 1, the results do not change if the input is first broadcast to
// `source` along that axis. They do not if every tensor with the extent `size` stays uniform along
// it, until it is broadcast against `source`.
class BroadcastProof {
 public:
  BroadcastProof(const Graph& graph, SymInt size, SymInt source)
      : graph_(graph), size_(std::move(size)), source_(std::move(source)) {}

  bool is_valid(const std::vector<bool>& is_live) const {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_live[id] && !preserves_uniformity(graph_[id])) return false;
    }
    return std::ranges::all_of(graph_.outputs(),
                               [&](const NamedNode& output) {
                                 return are_invariant(graph_[output.node].shape());
                               }) &&
           std::ranges::all_of(graph_.shape_asserts(), [&](const ShapeAssert& requirement) {
             const SymInt& value = requirement.residual;
             const SymInt before = substitute(value, Shape{size_}, Shape{1});
             return before == 0 || before == substitute(value, Shape{size_}, Shape{source_});
           });
  }

 private:
  // Whether `value` is the same for both extents, and at every index along the axis.
  bool is_invariant(const SymInt& value) const {
    return std::ranges::all_of(value.terms(), [&](const Term& term) {
      return std::ranges::all_of(term.factors, [&](const AtomPtr& atom) {
        if (atom->kind == Atom::Kind::kVariable) {
          return atom.get() != size_.as_atom() && atom->extent != size_;
        }
        if (atom->kind != Atom::Kind::kBroadcast) {
          return is_invariant(atom->lhs) && is_invariant(atom->rhs);
        }
        Shape operands = list_broadcast_operands(SymInt(atom));
        if (contains(operands, source_)) std::erase(operands, size_);
        return are_invariant(operands);
      });
    });
  }

  bool are_invariant(const Shape& values) const {
    return std::ranges::all_of(values, [&](const SymInt& value) { return is_invariant(value); });
  }

  // Any index along a uniform axis reads the same element.
  bool reads_uniformly(const IndexMap& source, const Shape& operand_shape) const {
    return std::ranges::equal(source.image, operand_shape, [&](auto& index, auto& extent) {
      return extent == size_ || is_invariant(index);
    });
  }

  bool preserves_uniformity(const Node& node) const {
    Shape other_extents = node.shape();
    std::erase(other_extents, size_);
    if (!are_invariant(other_extents) || node.is<ControlFlow>()) return false;
    if (const auto* sizes = node.as<Sizes>()) return are_invariant(sizes->values);
    if (const auto* iota = node.as<Iota>()) return are_invariant(iota->value.image);
    if (node.operands.empty() || node.is<Elementwise>() || node.is<Concat>()) return true;

    const Shape& operand_shape = graph_[node.operands[0]].shape();
    if (const auto* view = node.as<View>()) {
      return reads_uniformly(view->source, operand_shape) &&
             (node.is_unpadded_view() || are_invariant(operand_shape));
    }
    if (const auto* gather = node.as<Gather>()) {
      return reads_uniformly(gather->source, operand_shape) &&
             are_invariant(select_indices(operand_shape, gather->axes));
    }
    if (const auto* reduce = node.as<Reduce>()) {
      return are_invariant(select_indices(operand_shape, reduce->axes));
    }
    if (node.is<Contraction>()) return are_invariant(get_contraction_shape(graph_, node).reduction);
    if (node.is<Convolution>()) {
      return are_invariant(
          concatenate(subrange(operand_shape, 1), graph_[node.operands[1]].shape()));
    }
    return are_invariant(node.shape()) && std::ranges::all_of(node.operands, [&](NodeId id) {
             return are_invariant(graph_[id].shape());
           });
  }

  const Graph& graph_;
  SymInt size_;
  SymInt source_;
};

}  // namespace

SharedSizes find_shared_sizes(const Graph& graph) {
  // Keeps the number of proofs linear in the number of inputs.
  constexpr size_t kMaxSourceCandidates = 2;
  const std::vector<InputAxis> axes = list_dynamic_axes(graph);
  SizeClasses classes(axes);
  classes.merge_for_assertions(graph);
  const std::vector<bool> is_live = graph.compute_live_nodes();
  SharedSizes shared;
  for (const InputAxis& target : axes) {
    const SymInt representative = classes.apply_classes(target.variable);
    if (representative != target.variable) {
      shared.variables.push_back(target.variable);
      shared.replacements.push_back(representative);
    }
    size_t candidate_count = 0;
    for (const InputAxis& source : axes) {
      if (&source == &target || classes.apply_classes(source.variable) != representative) continue;
      if (++candidate_count > kMaxSourceCandidates) break;
      if (BroadcastProof(graph, target.variable, source.variable).is_valid(is_live)) {
        shared.broadcasts.push_back({target.input, target.axis, source.input, source.axis});
      }
    }
  }
  return shared;
}

}  // namespace tensmith::onnx
