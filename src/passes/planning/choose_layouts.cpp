#include "passes/planning/choose_layouts.h"

#include "passes/planning/fuse.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, const Fusion& fusion)
      : graph_(graph),
        fusion_(fusion),
        layouts_(graph.size()),
        is_row_major_(graph.size()),
        preferred_innermost_(graph.size()),
        reduction_axes_(graph.size()) {}

  Layouts run() && {
    for (const NamedNode& output : graph_.outputs())
      is_row_major_[output.node] = !graph_.is_tile_body();
    for (const FusionGroup& group : fusion_.groups) {
      record_layout_preferences(group);
      record_gather_sources(group);
      if (graph_[group.root].is<External>()) {
        is_row_major_[group.root] = true;
      } else if (!graph_[group.root].is_host_op()) {
        continue;
      }
      for (const ElementRef& read : group.reads) is_row_major_[read.node] = true;
    }
    auto next_group = fusion_.groups.begin();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const bool is_root = next_group != fusion_.groups.end() && next_group->root == id;
      if (fusion_.is_materialized[id])
        layouts_[id] = choose_layout(id, is_root ? &*next_group : nullptr);
      if (is_root) ++next_group;
    }
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!fusion_.is_materialized[id]) continue;
      for (const NodeId aliased : graph_[id].get_aliased_operands())
        layouts_[aliased] = layouts_[id];
    }
    return std::move(layouts_);
  }

 private:
  void record_layout_preferences(const FusionGroup& group) {
    constexpr int64_t kMinExtentToReorder = 8;
    const NodeId id = group.epilogue.empty() ? group.root : group.epilogue[0].node;
    const Node& node = graph_[id];
    if (node.is<TiledRegion>()) record_body_preferences(node);
    if (!node.traits().has_preferred_lhs_layout) return;
    const auto* contraction = node.as<Contraction>();
    is_row_major_[contraction != nullptr ? node.operands[1] : id] = true;
    const bool is_depthwise = contraction != nullptr && contraction->is_depthwise;
    const SymInt& innermost =
        (is_depthwise ? group.variables : group.inner_variables.at(id)).back();
    if (innermost.is_constant()) return;
    const bool is_vector_access =
        is_depthwise || (contraction != nullptr && contraction->get_packed_dtype());
    if (!is_vector_access && get_size_hint(*innermost.as_atom()->extent) < kMinExtentToReorder)
      return;

    const NodeId source = find_materialized_source(node.operands[0]);
    for (const ElementRef& read : group.reads) {
      for (int axis = 0; read.node == source && axis < std::ssize(read.index); ++axis) {
        if (get_stride_along(read.index[axis], innermost) == 1) preferred_innermost_[source] = axis;
        auto uses_variable = [&](const SymInt& variable) {
          return depends_on(read.index[axis], variable);
        };
        if (depends_on(read.index[axis], innermost) &&
            std::ranges::none_of(group.variables, uses_variable))
          reduction_axes_[source].push_back(axis);
      }
    }
  }

  // A copy that feeds a Gather already has the axis order that the Gather prefers.
  void record_gather_sources(const FusionGroup& group) {
    for (const NodeId id : group.members) {
      if (!graph_[id].is<Gather>()) continue;
      const NodeId table = find_materialized_source(graph_[id].operands[0]);
      if (graph_[table].is(ScalarOp::kCopy)) is_row_major_[table] = true;
    }
  }

  NodeId find_materialized_source(NodeId id) const {
    while (!fusion_.is_materialized[id] && graph_[id].is<View>()) id = graph_[id].operands[0];
    return id;
  }

  // Makes attention heads adjacent, so that the next matmul reads K contiguously.
  Axes group_reduction_axes(NodeId id, Axes order) const {
    const Axes& reduction_axes = reduction_axes_[id];
    if (!order.empty() && contains(reduction_axes, order.back()))
      std::ranges::stable_partition(order,
                                    [&](int axis) { return !contains(reduction_axes, axis); });
    return order;
  }

  void record_body_preferences(const Node& node) {
    const Graph& body = *node.as<TiledRegion>()->body;
    const Fusion fusion = fuse_kernels(body, true);
    LayoutChooser body_chooser(body, fusion);
    for (const FusionGroup& group : fusion.groups) body_chooser.record_layout_preferences(group);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (const auto axis = body_chooser.preferred_innermost_[body.inputs()[i].node])
        preferred_innermost_[node.operands[i]] = axis;
    }
  }

  Axes choose_layout(NodeId id, const FusionGroup* group) const {
    const Node& node = graph_[id];
    Axes order = iota_vector(0, node.rank());
    const std::vector<NodeId> aliased_operands = node.get_aliased_operands();
    if (is_row_major_[id] || (group == nullptr && aliased_operands.empty())) return order;
    if (const auto* region = node.as<TiledRegion>())
      return group_reduction_axes(id, region->layout);
    if (group != nullptr && !group->epilogue.empty())
      return group_reduction_axes(id, get_epilogue_layout(*group));
    if (aliased_operands.empty()) {
      order = get_largest_input_layout(*group);
    } else {
      order = layouts_[*std::ranges::max_element(aliased_operands, {}, [&](NodeId aliased) {
        return get_size_hint(get_element_count(graph_[aliased].shape()));
      })];
    }
    if (const auto axis = preferred_innermost_[id]) {
      std::erase(order, *axis);
      order.push_back(*axis);
    }
    return order;
  }

  Axes get_epilogue_layout(const FusionGroup& group) const {
    const Index variables = create_index_variables(graph_[group.root].shape());
    Index index = variables;
    NodeId id = group.root;
    for (auto earlier = group.epilogue.rbegin(); earlier != group.epilogue.rend(); ++earlier) {
      if (!contains(graph_[id].operands, earlier->node)) continue;
      if (const auto* view = graph_[id].as<View>()) index = view->source(index);
      id = earlier->node;
    }
    return sort_axes_by_stride(ravel_index(index, group.extents), variables);
  }

  Axes get_largest_input_layout(const FusionGroup& group) const {
    SymInt offset = 0;
    int64_t largest = 0;
    for (const ElementRef& read : group.reads) {
      const Shape& shape = graph_[read.node].shape();
      const int64_t size = get_size_hint(get_element_count(shape));
      if (size <= largest) continue;
      largest = size;
      // Approximate the gathered axis by the corresponding axis of the result.
      Index index = read.index;
      for (size_t axis = 0; index.size() == group.variables.size() && axis < index.size(); ++axis) {
        const Atom* variable = index[axis].as_atom();
        const bool is_gathered = variable != nullptr && variable->extent &&
                                 group.inner_variables.empty() &&
                                 !contains(group.variables, index[axis]);
        if (is_gathered) index[axis] = group.variables[axis];
      }
      offset = compute_offset(index, compute_contiguous_strides(shape, layouts_[read.node]));
    }
    // A split axis is ordered by its innermost loop.
    Axes order = iota_vector(0, group.root_index.size());
    for (const int loop : sort_axes_by_stride(offset, group.variables)) {
      std::ranges::stable_partition(order, [&](int axis) {
        const bool is_split = group.variables.size() > order.size();
        return is_split ? !depends_on(group.root_index[axis], group.variables[loop]) : axis != loop;
      });
    }
    return order;
  }

  const Graph& graph_;
  const Fusion& fusion_;
  Layouts layouts_;
  std::vector<bool> is_row_major_;
  std::vector<std::optional<int>> preferred_innermost_;
  std::vector<Axes> reduction_axes_;  // Axes indexed only by a contraction's K variables.
};

}  // namespace

Layouts choose_layouts(const Graph& graph, const Fusion& fusion) {
  return LayoutChooser(graph, fusion).run();
}

}  // namespace tensmith::passes
