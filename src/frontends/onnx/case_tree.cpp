#include "frontends/onnx/case_tree.h"

namespace tensmith::onnx {
namespace {

// Each valid leaf may become a copy of the nodes' code.
constexpr size_t kMaxLeavesForSeveralNodes = 16;
constexpr size_t kMaxLeavesForOneNode = 64;
// Bounds the search where most leaves are invalid.
constexpr int kMaxSplits = 1024;

int get_expected_child_index(const CaseSplit& split) {
  return split.expected_value.value_or(true) ? 1 : 0;
}

class CaseExplorer {
 public:
  CaseExplorer(CaseTree& root, const Scope& outer, const NodeIndices& nodes)
      : root_(root), outer_(outer), nodes_(nodes) {}

  bool extend_subtree(CaseTree& tree, size_t first_new_index) {
    if (!tree.split) return !tree.error.empty() || extend_leaf(tree, first_new_index);
    const int first = get_expected_child_index(*tree.split);
    return extend_subtree(tree.children[first], first_new_index) &&
           extend_subtree(tree.children[1 - first], first_new_index);
  }

 private:
  bool extend_leaf(CaseTree& leaf, size_t first_new_index) {
    if (!leaf.trial) {
      const size_t max_leaves =
          nodes_.size() > 1 ? kMaxLeavesForSeveralNodes : kMaxLeavesForOneNode;
      if (split_count_ > kMaxSplits || root_.get_valid_leaves().size() >= max_leaves) {
        leaf.invalidate_leaf(
            fmt::format("the number of tensor rank combinations exceeds the limit of {}; compile "
                        "the model for these input shapes",
                        max_leaves));
        return nodes_.size() == 1;
      }
      leaf.trial = std::make_unique<TrialConversion>(outer_, leaf.assumptions);
      first_new_index = 0;
    }
    try {
      for (const size_t index : subrange(nodes_, first_new_index)) {
        CaseSplitter splitter(leaf.trial->scope, true);
        splitter.convert_node(index);
        splitter.emit_groups(index + 1);
      }
    } catch (const CaseSplit& split) {
      split_leaf(leaf, split);
    } catch (const InvalidInput& error) {
      leaf.invalidate_leaf(error.what());
    } catch (const Unsupported& error) {
      if (leaf.is_expected) throw;
      leaf.invalidate_leaf(error.what());
    }
    return !leaf.split || extend_subtree(leaf, 0);
  }

  void split_leaf(CaseTree& leaf, const CaseSplit& split) {
    ++split_count_;
    leaf.trial.reset();
    leaf.split = split;
    for (const bool value : {false, true}) {
      leaf.children.push_back(
          {.assumptions =
               concatenate(leaf.assumptions, std::vector<Assumption>{{split.condition, value}}),
           .is_expected = leaf.is_expected && split.expected_value.value_or(value) == value});
    }
  }

  CaseTree& root_;
  const Scope& outer_;
  const NodeIndices& nodes_;
  int split_count_ = 0;
};

}  // namespace

bool CaseTree::has_valid_leaf() const {
  return trial != nullptr || std::ranges::any_of(children, &CaseTree::has_valid_leaf);
}

std::vector<CaseTree*> CaseTree::get_valid_leaves() {
  if (!split) return trial ? std::vector{this} : std::vector<CaseTree*>();
  const int first = get_expected_child_index(*split);
  return concatenate(children[first].get_valid_leaves(), children[1 - first].get_valid_leaves());
}

const std::string& CaseTree::get_error() const {
  return split ? children[get_expected_child_index(*split)].get_error() : error;
}

void CaseTree::invalidate_leaf(std::string reason) {
  trial.reset();
  error = std::move(reason);
}

bool extend_case_tree(CaseTree& tree, const Scope& outer, const NodeIndices& nodes,
                      size_t first_new_index) {
  return CaseExplorer(tree, outer, nodes).extend_subtree(tree, first_new_index);
}

SymInt substitute_unit_sizes(ir::Graph& graph, const SymInt& value,
                             const std::vector<Assumption>& assumptions) {
  Shape unit_sizes;
  for_each_variable(value, [&](const ir::AtomPtr& atom) {
    if (atom->extent) return;
    const SymInt is_one = build_equality(graph, SymInt(atom), 1);
    if (std::ranges::any_of(assumptions, [&](const Assumption& assumption) {
          return assumption.condition == (assumption.value ? is_one : 1 - is_one);
        })) {
      unit_sizes.emplace_back(atom);
    }
  });
  return substitute(value, unit_sizes, Shape(unit_sizes.size(), 1));
}

}  // namespace tensmith::onnx
