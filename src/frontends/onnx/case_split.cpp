#include "frontends/onnx/case_split.h"

#include "frontends/onnx/case_tree.h"
#include "frontends/onnx/input_values.h"
#include "ir/graph/shape_arithmetic.h"

namespace tensmith::onnx {

using Names = std::vector<std::string>;

// Deferred nodes, which are connected through their results.
struct CaseGroup {
  void add_node(const NodeOrder& order, size_t index) {
    nodes.push_back(index);
    result_names = concatenate(std::move(result_names), order.entries[index].node->outputs);
  }

  NodeIndices nodes;   // Sorted.
  Names result_names;  // Without those that were dead when the group was last examined.
  std::unique_ptr<CaseTree> tree = std::make_unique<CaseTree>();
};

namespace {

// Compares the results of one case with those of the expected case.
class CaseComparison {
 public:
  CaseComparison(const CaseTree& leaf, const CaseTree& expected)
      : leaf_(leaf), expected_(expected) {}

  bool is_equal(const SymInt& actual, const SymInt& expected) const {
    return actual == expected || (specialize_size(actual) == specialize_size(expected) &&
                                  !is_bound_in(expected_.trial->region.graph(), expected));
  }

  // Whether joining the cases keeps the rank, the static extents and the known elements.
  bool is_joinable(const std::string& name) const {
    const OnnxValue actual = leaf_.trial->scope.lookup_value(name);
    const OnnxValue expected = expected_.trial->scope.lookup_value(name);
    if (!actual.is_tensor() || !expected.is_tensor()) return false;
    const Value x = std::get<Value>(expected.content);
    if (has_constant_sizes(x)) return has_equal_constant_sizes(name);
    return std::ranges::equal(
        std::get<Value>(actual.content).shape(), x.shape(),
        [&](const SymInt& a, const SymInt& b) { return !b.is_constant() || is_equal(a, b); });
  }

  bool has_equal_constant_sizes(const std::string& name) const {
    const auto [actual, expected] = find_equally_typed_tensors(name);
    return actual && has_constant_sizes(actual) && has_constant_sizes(expected) &&
           are_equal(*get_static_integers(actual.node()), *get_static_integers(expected.node()));
  }

  // Whether both results are the same elements of one tensor of the enclosing graph.
  bool has_equal_view(const std::string& name) const {
    const auto [actual, expected] = find_equally_typed_tensors(name);
    if (!actual) return false;
    const Index index =
        create_index_variables(map(actual.shape(), [&](auto& e) { return specialize_size(e); }));
    const auto [actual_source, actual_index] = resolve_view(*leaf_.trial, actual, index);
    const auto [expected_source, expected_index] = resolve_view(*expected_.trial, expected, index);
    return actual_source >= 0 && actual_source == expected_source &&
           are_equal(actual_index, expected_index);
  }

  bool has_equal_assertions() const {
    const Shape actual = get_unresolved_assertions(leaf_.trial->region.graph());
    const Shape expected = get_unresolved_assertions(expected_.trial->region.graph());
    return std::ranges::is_permutation(actual, expected);
  }

 private:
  static bool has_constant_sizes(Value x) {
    return is_shape_tensor_type(x.type()) &&
           (x.node().is<ir::Sizes>() || x.node().is<ir::Constant>());
  }

  // The enclosing graph's node that `x` reads, or -1, and where `x[index]` is in it.
  static std::pair<ir::NodeId, Index> resolve_view(const TrialConversion& trial, Value x,
                                                   Index index) {
    if (x.node().is_unpadded_view()) {
      index = x.node().as<ir::View>()->source(index);
      x = x.get_operand(0);
    }
    const auto* input = x.node().as<ir::Input>();
    return {input != nullptr ? trial.operands[input->index].id() : -1, index};
  }

  SymInt specialize_size(const SymInt& value) const {
    return substitute_unit_sizes(leaf_.trial->region.graph(), value, leaf_.assumptions);
  }

  bool are_equal(const Shape& actual, const Shape& expected) const {
    return std::ranges::equal(actual, expected, std::bind_front(&CaseComparison::is_equal, this));
  }

  std::pair<Value, Value> find_equally_typed_tensors(const std::string& name) const {
    const OnnxValue actual = leaf_.trial->scope.lookup_value(name);
    const OnnxValue expected = expected_.trial->scope.lookup_value(name);
    if (!actual.is_tensor() || !expected.is_tensor() || actual.has_element ||
        expected.has_element) {
      return {};
    }
    const Value a = actual.as_tensor();
    const Value b = expected.as_tensor();
    return a.dtype() == b.dtype() && are_equal(a.shape(), b.shape()) ? std::pair(a, b)
                                                                     : std::pair<Value, Value>();
  }

  Shape get_unresolved_assertions(const Graph& graph) const {
    Shape conditions = map(graph.shape_asserts(), [&](const ir::ShapeAssert& requirement) {
      return specialize_size(requirement.residual);
    });
    std::erase(conditions, 0);
    return conditions;
  }

  const CaseTree& leaf_;
  const CaseTree& expected_;
};

template <typename Predicate>
bool is_true_in_all_cases(const CaseGroup& group, Predicate predicate) {
  const std::vector<CaseTree*> leaves = group.tree->get_valid_leaves();
  return std::ranges::all_of(
      leaves, [&](const CaseTree* leaf) { return predicate(CaseComparison(*leaf, *leaves[0])); });
}

bool has_invalid_leaf(const CaseTree& tree) {
  return !tree.error.empty() || std::ranges::any_of(tree.children, has_invalid_leaf);
}

// True where the cases differ only in unit axes that a reshape has removed again.
bool are_cases_equivalent(const CaseGroup& group, const Names& names) {
  return !has_invalid_leaf(*group.tree) &&
         is_true_in_all_cases(group, [&](const CaseComparison& comparison) {
           return comparison.has_equal_assertions() &&
                  std::ranges::all_of(names, [&](const std::string& name) {
                    return comparison.has_equal_constant_sizes(name) ||
                           comparison.has_equal_view(name);
                  });
         });
}

// Descends while only one child has a valid leaf, and makes the other child a run-time error.
const CaseTree* require_valid_case(Graph& graph, const CaseTree* tree) {
  while (tree->split) {
    const bool value = tree->get_child(true).has_valid_leaf();
    if (value && tree->get_child(false).has_valid_leaf()) break;
    graph.set_source_node("");  // The error names its node already.
    require_equal(graph, tree->split->condition, value ? 1 : 0,
                  tree->get_child(!value).get_error());
    tree = &tree->get_child(value);
  }
  return tree;
}

bool has_unpredictable_split(const CaseTree& tree) {
  return (tree.split && !tree.split->expected_value) ||
         std::ranges::any_of(tree.children, has_unpredictable_split);
}

// Emits a group as nested branches.
class BranchEmitter {
 public:
  BranchEmitter(const CaseGroup& group, Names names)
      : group_(group),
        names_(std::move(names)),
        expected_(*group.tree->get_valid_leaves()[0]),
        flattener_(has_unpredictable_split(*group.tree) ? ValueFlattener::RankPolicy::kUnpredictable
                                                        : ValueFlattener::RankPolicy::kDynamic) {}

  OnnxValues emit_branches(const Scope& scope) {
    Values tensors;
    try {
      tensors = retry_until_fixed_point([&] { return emit_subtree(scope, *group_.tree); });
    } catch (const RankMismatch& error) {
      throw_unsupported(
          "{}: {} depending on the inputs, but the ranks in a sequence must be static",
          scope.get_graph().source_node(), error.description);
    }
    OnnxValues results = flattener_.unflatten_values(scope.get_graph(), tensors);
    for (size_t i = 0; i < results.size(); ++i) {
      if (const auto rank = expected_.trial->scope.lookup_value(names_[i]).get_expected_rank()) {
        results[i].set_expected_rank(*rank);
      }
    }
    return results;
  }

 private:
  Values emit_subtree(const Scope& scope, const CaseTree& subtree) {
    Graph& graph = scope.get_graph();
    const std::string origin = graph.source_node();
    const CaseTree& tree = *require_valid_case(graph, &subtree);
    graph.set_source_node(origin);
    if (!tree.split) return flattener_.flatten_values(graph, emit_leaf(scope, tree));
    auto emit_child = [&](bool value) {
      return [&, value](BodyBuilder& region) {
        return emit_subtree(scope.create_case_scope(&region, {}), tree.get_child(value));
      };
    };
    return create_branch(cast(create_sizes(graph, {tree.split->condition}, {}), ir::kBool),
                         emit_child(true), emit_child(false));
  }

  OnnxValues emit_leaf(const Scope& outer, const CaseTree& leaf) const {
    Scope scope = outer.create_case_scope(nullptr, leaf.assumptions);
    scope.convert_nodes(group_.nodes);
    return map(names_, [&](const std::string& name) {
      OnnxValue result = scope.lookup_value(name);
      const OnnxValue expected = expected_.trial->scope.lookup_value(name);
      if (result.is_tensor() && expected.is_tensor()) {
        Value& x = std::get<Value>(result.content);
        x = adopt_equal_extents(x, std::get<Value>(expected.content).shape(), leaf);
      }
      return result;
    });
  }

  // The joined result keeps a symbolic extent such as `batch` only if all cases use that
  // expression.
  Value adopt_equal_extents(Value x, const Shape& expected_shape, const CaseTree& leaf) const {
    Shape shape = x.shape();
    if (shape.size() != expected_shape.size()) return x;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (CaseComparison(leaf, expected_).is_equal(shape[axis], expected_shape[axis])) {
        shape[axis] = expected_shape[axis];
      }
    }
    return assume_shape(x, shape);
  }

  const CaseGroup& group_;
  Names names_;
  const CaseTree& expected_;
  ValueFlattener flattener_;
};

// The first split on the path to `leaf` that has no expected value.
const CaseSplit* find_unpredictable_split(const CaseTree& root, const CaseTree& leaf) {
  const CaseTree* tree = &root;
  for (const Assumption& assumption : leaf.assumptions) {
    if (!tree->split->expected_value) return &*tree->split;
    tree = &tree->get_child(assumption.value);
  }
  return nullptr;
}

}  // namespace

SymInt build_equality(Graph& graph, const SymInt& lhs, const SymInt& rhs) {
  return read_integer(equal(create_sizes(graph, {lhs}, {}), create_sizes(graph, {rhs}, {})));
}

CaseSplitter::CaseSplitter(Scope& scope, bool propagates_splits)
    : scope_(scope), propagates_splits_(propagates_splits) {}

CaseSplitter::~CaseSplitter() = default;

void CaseSplitter::convert_node(size_t index) {
  std::list<CaseGroup> producers = extract_groups_used_by(index);
  CaseGroup group;
  if (producers.empty()) {
    try {
      scope_.convert_node(index);
      return;
    } catch (const CaseSplit& split) {
      if (propagates_splits_ && !is_bound_in(scope_.get_graph(), split.condition)) throw;
    }
  } else if (producers.size() == 1) {
    group.tree = std::move(producers.front().tree);
  }
  for (const CaseGroup& producer : producers) {
    group.nodes = concatenate(std::move(group.nodes), producer.nodes);
    group.result_names = concatenate(std::move(group.result_names), producer.result_names);
  }
  std::ranges::sort(group.nodes);
  group.add_node(scope_.get_order(), index);
  if (extend_case_tree(*group.tree, scope_, group.nodes, group.nodes.size() - 1)) {
    defer_or_emit(std::move(group), index + 1);
    return;
  }
  // Emitting a group merges its cases into one for each rank of its results.
  for (CaseGroup& producer : producers) {
    producer.tree = std::make_unique<CaseTree>();
    extend_case_tree(*producer.tree, scope_, producer.nodes, 0);
    emit_group(producer, index);
  }
  convert_node(index);
}

void CaseSplitter::require_static_output_ranks() {
  for (const CaseGroup& group : groups_) {
    const std::vector<CaseTree*> leaves = group.tree->get_valid_leaves();
    for (CaseTree* leaf : subrange(leaves, 1)) {
      for (const std::string& name : group.result_names) {
        const auto rank = leaf->trial->scope.lookup_value(name).get_expected_rank();
        const auto expected_rank = leaves[0]->trial->scope.lookup_value(name).get_expected_rank();
        const NodeOrder& order = scope_.get_order();
        if (!rank || !expected_rank || rank == expected_rank ||
            !order.is_live(name, order.entries.size())) {
          continue;
        }
        if (const CaseSplit* split = find_unpredictable_split(*group.tree, *leaf)) {
          throw_constant_required(split->tensor_name,
                                  create_sizes(scope_.get_graph(), {split->condition}, {}));
        }
        leaf->invalidate_leaf(
            fmt::format("output {:?} has rank {} for these inputs, but rank {} in the compiled "
                        "model; compile the model for these input shapes",
                        name, *rank, *expected_rank));
        break;
      }
    }
  }
}

void CaseSplitter::emit_groups(size_t next_index) {
  while (!groups_.empty()) {
    const CaseGroup group = std::move(groups_.front());
    groups_.pop_front();
    emit_group(group, next_index);
  }
}

std::list<CaseGroup> CaseSplitter::extract_groups_used_by(size_t index) {
  const auto& used_names = scope_.get_order().entries[index].used_names;
  std::list<CaseGroup> used;
  for (auto it = groups_.begin(); it != groups_.end();) {
    const auto group = it++;
    if (std::ranges::find_first_of(used_names, group->result_names) != used_names.end()) {
      used.splice(used.end(), groups_, group);
    }
  }
  return used;
}

void CaseSplitter::defer_or_emit(CaseGroup group, size_t next_index) {
  std::erase_if(group.result_names, [&](const std::string& name) {
    return !scope_.get_order().is_live(name, next_index);
  });
  if (is_true_in_all_cases(group,
                           [&](const CaseComparison& comparison) {
                             return std::ranges::all_of(group.result_names, [&](const auto& name) {
                               return comparison.is_joinable(name);
                             });
                           }) ||
      group.tree->get_valid_leaves().size() == 1) {
    emit_group(group, next_index);
  } else {
    groups_.push_back(std::move(group));
  }
}

void CaseSplitter::emit_group(const CaseGroup& group, size_t next_index) {
  const std::vector<CaseTree*> leaves = group.tree->get_valid_leaves();
  if (leaves.empty()) throw InvalidInput(group.tree->get_error());
  Names names = group.result_names;
  std::erase_if(names,
                [&](const auto& name) { return !scope_.get_order().is_live(name, next_index); });

  Graph& graph = scope_.get_graph();
  if (leaves.size() == 1 || are_cases_equivalent(group, names)) {
    if (leaves.size() == 1) {
      require_valid_case(graph, group.tree.get());
      scope_.add_assumptions(leaves[0]->assumptions);
    }
    Scope inlined = scope_.create_case_scope(nullptr, leaves[0]->assumptions);
    inlined.convert_nodes(group.nodes);
    for (const std::string& name : names) scope_.define_value(name, inlined.lookup_value(name));
    return;
  }
  // Constant sizes bypass the branches, so that they remain compile-time values.
  std::erase_if(names, [&](const std::string& name) {
    if (!is_true_in_all_cases(group,
                              [&](const auto& c) { return c.has_equal_constant_sizes(name); })) {
      return false;
    }
    const ir::Node& node = leaves[0]->trial->scope.lookup_value(name).as_tensor().node();
    scope_.define_value(name, graph.add(node.primitive, {}, node.type));
    return true;
  });
  scope_.set_source_node(group.nodes[0]);
  const OnnxValues results = BranchEmitter(group, names).emit_branches(scope_);
  for (size_t i = 0; i < names.size(); ++i) scope_.define_value(names[i], results[i]);
}

}  // namespace tensmith::onnx
