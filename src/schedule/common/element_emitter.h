// Emits one element, or one vector of elements, of any node in a fusion group. The schedule
// supplies the loops; this class resolves views to loads and emits the arithmetic on them.
#pragma once

#include <unordered_map>

#include "ir/loop/loop_builder.h"
#include "ir/program/plan.h"

namespace tensmith::schedule {

using ir::Index;
using ir::NodeId;
using ir::Shape;
using ir::SymInt;
using loop::Value;

// The lanes that may access memory. Either mask may be empty.
struct Masks {
  Value tail;   // Lanes inside the loop's range; the first always is.
  Value guard;  // Lanes whose index is in range, under a pad or a gather.
};

class ElementEmitter {
 public:
  using ReductionEmitter = std::function<Value(NodeId, const Index&, const Masks&)>;
  using InputReader = std::function<Value(int position, const Index&, const Masks&)>;
  using BoundedIndex = std::pair<SymInt, SymInt>;  // An index and its extent.

  ElementEmitter(const ir::Graph& graph, const ir::FusionGroup& group, const ir::MemoryPlan& memory)
      : graph_(graph), group_(group), memory_(memory), builder_(owned_builder_.emplace()) {}
  // For a group nested in another kernel. `resolve_buffer` maps materialized nodes to buffers.
  ElementEmitter(const ir::Graph& graph, const ir::FusionGroup& group, const ir::MemoryPlan& memory,
                 loop::Builder& builder, std::function<loop::BufferId(NodeId)> resolve_buffer)
      : graph_(graph),
        group_(group),
        memory_(memory),
        builder_(builder),
        resolve_buffer_(std::move(resolve_buffer)) {}
  // For a body without materialized nodes, inlined into the kernel of `outer`.
  ElementEmitter(const ir::Graph& body, ElementEmitter& outer, InputReader read_input);

  const ir::Graph& graph() const { return graph_; }
  const ir::FusionGroup& group() const { return group_; }
  loop::Builder& builder() { return builder_; }
  const ir::Storage& get_storage(NodeId id) const { return *memory_.storage[id]; }
  // The kernel argument of a materialized node.
  loop::BufferId get_buffer(NodeId id);
  loop::BufferId add_argument(ir::DType dtype, const ir::Pointer& start);

  Value emit_element(NodeId id, const Index& index, const Masks& masks);
  void store_root(const Index& index, Value value, const Masks& masks);
  Value load_root(const Index& index, const Masks& masks);
  // Applies the epilogue to `accumulators` at `index` and stores the root.
  void emit_epilogue(const Index& index, Value accumulators, const Masks& masks);

  struct IndirectAccess {
    Index index;
    Masks masks;
  };
  // The data index that a gather or scatter accesses for `index`, with a runtime bounds check.
  IndirectAccess emit_indirect_index(const ir::Node& node, const ir::IndexMap& map,
                                     const ir::Axes& axes, const Index& index, const Masks& masks);

  // Overrides the node's value at every index.
  void bind_value(NodeId id, Value value) { bound_[id] = value; }
  // Undoes bind_value and redirect_to_scratch.
  void clear_bindings();
  // Elements are memoized by index, so clear the cache when the tail mask changes.
  void clear_element_cache() { element_cache_.clear(); }
  // Subsequent reads of the node load from `scratch`.
  void redirect_to_scratch(NodeId id, loop::BufferId scratch, std::vector<SymInt> strides,
                           const SymInt& origin = 0);
  // The bounds checks that separate data from zero padding for a window element.
  std::vector<BoundedIndex> get_zero_pad_bounds(NodeId windows, const Index& index) const;
  // Emits `inside` under the condition that all `bounds` hold; pads in it omit those checks.
  void emit_if_in_range(const std::vector<BoundedIndex>& bounds, const loop::Builder::Body& inside,
                        const loop::Builder::Body& outside = {});
  void set_reduction_emitter(ReductionEmitter emitter) { emit_reduction_ = std::move(emitter); }

  const std::vector<ir::Pointer>& pointers() const { return pointers_; }
  const std::vector<std::string>& checks() const { return checks_; }

 private:
  struct CachedElement {
    NodeId node;
    Index index;
    int guard;
    Value value;
  };

  bool is_in_memory(NodeId id) const {
    return outer_ == nullptr && id != group_.root && memory_.storage[id];
  }
  Value compute_element(NodeId id, const Index& index, const Masks& masks);
  Value emit_load(loop::BufferId buffer, const SymInt& offset, const Masks& masks);
  Value emit_strided_load(loop::BufferId buffer, const SymInt& offset, int step, Value mask);
  Value emit_size_select(const ir::Node& node, const Index& index);
  Value emit_pad(const ir::Node& node, const Index& index, const Masks& masks);

  void emit_failure_report(const std::string& message, Value failed, Value invalid_index);

  const ir::Graph& graph_;
  const ir::FusionGroup& group_;
  const ir::MemoryPlan& memory_;
  std::optional<loop::Builder> owned_builder_;
  loop::Builder& builder_;
  std::function<loop::BufferId(NodeId)> resolve_buffer_;
  ElementEmitter* outer_ = nullptr;
  InputReader read_input_;
  ReductionEmitter emit_reduction_;
  std::vector<ir::Pointer> pointers_;
  std::vector<std::string> checks_;
  std::unordered_map<NodeId, loop::BufferId> buffers_;
  std::optional<loop::BufferId> status_;
  std::unordered_map<NodeId, Value> bound_;
  std::unordered_map<NodeId, std::pair<loop::BufferId, ir::Storage>> redirected_;
  std::unordered_multimap<size_t, CachedElement> element_cache_;
  std::vector<BoundedIndex> in_range_;
};

}  // namespace tensmith::schedule
