#include "passes/planning/plan_memory.h"

#include <climits>
#include <map>

#include "ir/graph/external_results.h"
#include "support/cancellation.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Space = Pointer::Space;

constexpr int64_t kAlignment = 64;

SymInt align_up(const SymInt& bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

struct Allocation {
  NodeId node;
  SymInt bytes;
  int first_step = INT_MAX;
  int last_step = 0;
  int64_t size_hint_bytes = 0;

  bool overlaps_lifetime(const Allocation& other) const {
    return first_step <= other.last_step && other.first_step <= last_step;
  }
};

class MemoryPlanner {
 public:
  MemoryPlanner(const Graph& graph, const Fusion& fusion, const Layouts& layouts)
      : graph_(graph), fusion_(fusion), layouts_(layouts), owner_(iota_vector(0, graph.size())) {
    plan_.storage.resize(graph.size());
  }

  MemoryPlan run() && {
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      for (const NodeId aliased : get_aliased_operands(id)) owner_[aliased] = owner_[id];
    }
    assign_result_storage();
    for (int io_index = 0; io_index < std::ssize(graph_.inputs()); ++io_index) {
      assign_storage(graph_.inputs()[io_index].node, {Space::kInput, io_index});
    }
    for (int io_index = 0; io_index < std::ssize(graph_.outputs()); ++io_index) {
      assign_storage(graph_.outputs()[io_index].node, {Space::kOutput, io_index});
    }
    for (int step = 0; step < std::ssize(fusion_.groups); ++step) {
      const FusionGroup& group = fusion_.groups[step];
      for (const ElementRef& read : group.reads) {
        if (read.node != find_cold_weights(group)) record_use(owner_[read.node], step);
      }
      if (graph_[group.root].is_host_op()) continue;
      for (const NodeId result : get_result_nodes(graph_, group.root))
        record_use(owner_[result], step);
    }
    // Cold weights go last, so that they are not prefetched or paged in with the others.
    for (const FusionGroup& group : fusion_.groups) {
      if (const auto id = find_cold_weights(group)) record_use(*id, 0);
    }
    const BindingOrder bindings(graph_);
    std::map<NodeId, std::vector<Allocation>> by_binder;
    for (const auto& [id, allocation] : allocations_) {
      by_binder[bindings.find_last_binding(graph_[id].shape())].push_back(allocation);
    }
    for (auto& [binding_node, allocations] : by_binder)
      allocate_workspace(binding_node, allocations);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) assign_aliased_storage(id);
    return std::move(plan_);
  }

 private:
  std::vector<NodeId> get_aliased_operands(NodeId id) const {
    return fusion_.is_materialized[id] ? graph_[id].get_aliased_operands() : std::vector<NodeId>();
  }

  // The untransformed weights of a Winograd convolution, which only its fallback reads.
  std::optional<NodeId> find_cold_weights(const FusionGroup& group) const {
    if (group.epilogue.empty()) return std::nullopt;
    const Node& node = graph_[group.epilogue[0].node];
    if (!node.is<WinogradOutput>() || !graph_[node.operands[2]].is<Constant>()) return std::nullopt;
    return node.operands[2];
  }

  // Results are numbered consecutively over all ControlFlow nodes, including unused results.
  void assign_result_storage() {
    std::map<NodeId, int> first_result;
    int count = 0;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (fusion_.is_materialized[id] && node.is<ControlFlow>()) {
        first_result[id] = count;
        count += static_cast<int>(node.as<ControlFlow>()->results.size());
      } else if (node.is<Result>() && !is_external_result(graph_, node)) {
        assign_storage(id,
                       {Space::kResult, first_result[node.operands[0]] + node.as<Result>()->index});
      }
    }
  }

  void assign_storage(NodeId id, Pointer start) {
    if (!fusion_.is_materialized[id]) return;
    plan_.storage[id] = {std::move(start),
                         compute_contiguous_strides(graph_[id].shape(), layouts_[id])};
  }

  // The results of a zero-trip loop alias its initial values.
  std::optional<NodeId> find_initial_value(const Node& node) const {
    const auto* result = node.as<Result>();
    const auto* control = result != nullptr ? graph_[node.operands[0]].as<ControlFlow>() : nullptr;
    if (control == nullptr || result->index >= control->carried_count) return std::nullopt;
    return graph_[node.operands[0]].operands[result->index + 1];
  }

  void record_use(NodeId id, int step) {
    const Node& node = graph_[id];
    if (const auto initial = find_initial_value(node)) record_use(owner_[*initial], step);
    if (plan_.storage[id]) return;
    if (const auto* constant = node.as<Constant>()) {
      assign_storage(id, {.space = Space::kWeights, .byte_offset = weights_end_});
      if (constant->bytes > 0) plan_.weights.push_back({weights_end_, *constant});
      weights_end_ += align_up(constant->bytes).value();
      return;
    }
    Allocation& allocation = allocations_[id];
    allocation.node = id;
    allocation.bytes = align_up(get_element_count(node.shape()) * node.type.dtype.get_byte_size());
    allocation.size_hint_bytes = get_size_hint(allocation.bytes);
    allocation.first_step = std::min(allocation.first_step, step);
    allocation.last_step = step;
  }

  SymInt define_variable(const SymInt& value) {
    if (value.is_constant()) return value;
    auto& definitions = plan_.workspaces.back().definitions;
    SymInt variable = SymInt::create_size("offset" + std::to_string(definitions.size()));
    definitions.push_back({variable, value});
    return variable;
  }

  // First-fit decreasing: each allocation takes the first slot that is free for its lifetime.
  void allocate_workspace(NodeId binding_node, std::vector<Allocation>& allocations) {
    const int workspace_index = static_cast<int>(plan_.workspaces.size());
    Workspace& workspace = plan_.workspaces.emplace_back(Workspace{binding_node});
    std::ranges::stable_sort(allocations, std::greater(), &Allocation::size_hint_bytes);
    std::vector<std::vector<const Allocation*>> slots;
    for (const Allocation& next : allocations) {
      throw_if_cancelled();
      const auto free_slot = std::ranges::find_if(slots, [&](const auto& slot) {
        return std::ranges::none_of(
            slot, [&](const Allocation* other) { return next.overlaps_lifetime(*other); });
      });
      (free_slot == slots.end() ? slots.emplace_back() : *free_slot).push_back(&next);
    }
    for (const auto& slot : slots) {
      std::vector<SymInt> sizes;
      SymInt bytes = 0;
      for (const Allocation* value : slot) {
        if (!contains(sizes, value->bytes))
          bytes = define_variable(max(bytes, sizes.emplace_back(value->bytes)));
      }
      // Centering aligns the midpoints of a slot's values, so that a thread does not write cache
      // lines that another core owns.
      for (const Allocation* value : slot) {
        const SymInt margin = floor_div(bytes - value->bytes, 2 * kAlignment) * kAlignment;
        assign_storage(value->node, {Space::kWorkspace, workspace_index, workspace.bytes + margin});
      }
      workspace.bytes = define_variable(workspace.bytes + bytes);
    }
  }

  void assign_aliased_storage(NodeId id) {
    const Node& node = graph_[id];
    SymInt start = 0;
    for (const NodeId aliased : get_aliased_operands(id)) {
      Storage& storage = plan_.storage[aliased].emplace(*plan_.storage[id]);
      if (!node.is<Concat>()) continue;
      const int axis = node.as<Concat>()->axis;
      storage.start.byte_offset += start * storage.strides[axis] * node.type.dtype.get_byte_size();
      start += graph_[aliased].shape()[axis];
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const Layouts& layouts_;
  std::vector<NodeId> owner_;  // The outermost value whose storage each node aliases, or itself.
  std::map<NodeId, Allocation> allocations_;
  int64_t weights_end_ = 0;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Fusion& fusion, const Layouts& layouts) {
  return MemoryPlanner(graph, fusion, layouts).run();
}

}  // namespace tensmith::passes
