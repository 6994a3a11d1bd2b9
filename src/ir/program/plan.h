// The output of the planning passes and input of the scheduler: fusion groups, layouts and the
// memory plan.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/program/program.h"

namespace tensmith::ir {

// An element of a node, indexed by the loop variables of a group.
struct ElementRef {
  NodeId node;
  Index index;
};

// The nodes of one kernel. `root` is materialized; the other members are inlined. A host op has a
// group without a kernel, which fixes its execution order.
struct FusionGroup {
  NodeId root;
  // The iteration space: a contraction's result, a scatter's updates, or else the root, possibly
  // with split axes.
  Index variables;
  Shape extents;
  Index root_index;
  // A contraction followed by its epilogue, the root last. Empty in a group without one.
  std::vector<ElementRef> epilogue;
  std::vector<NodeId> members;    // In topological order, including the root.
  std::vector<ElementRef> reads;  // Reads of materialized nodes.
  // Indices that are used as values or in bounds checks, not only in addresses.
  std::vector<SymInt> exposed_indices;
  // The inner loop variables of each reduction, contraction and sort.
  std::map<NodeId, Index> inner_variables;

  // For softmax and normalization: for each index of `row_axes`, the kernel computes `row_values`,
  // with one pass over the row each, and then the root's elements of that row.
  std::optional<Axes> row_axes;
  std::vector<ElementRef> row_values;
  std::vector<NodeId> multi_pass;  // Members used by more than one pass.
};

struct Fusion {
  std::vector<bool> is_materialized;  // By node.
  std::vector<FusionGroup> groups;    // In execution order.
};

// For each materialized node, its axes from outermost to innermost in memory.
using Layouts = std::vector<Axes>;

SymInt compute_offset(const Index& index, const std::vector<SymInt>& strides);

struct Storage {
  Pointer start;
  std::vector<SymInt> strides;  // In elements.

  SymInt base_offset;  // The offset of the first element.

  SymInt compute_offset(const Index& index) const {
    return base_offset + ir::compute_offset(index, strides);
  }
};

// Values whose sizes are bound by the same node share a workspace.
struct Workspace {
  NodeId binding_node;  // The node that binds the last of those sizes, or -1.
  std::vector<SizeDefinition> definitions;
  SymInt bytes;
};

struct MemoryPlan {
  std::vector<std::optional<Storage>> storage;  // By node.
  std::vector<Weight> weights;
  std::vector<Workspace> workspaces;  // In allocation order.
};

struct Plan {
  Fusion fusion;
  MemoryPlan memory;
};

// Finds the last node that binds a variable of an expression.
class BindingOrder {
 public:
  explicit BindingOrder(const Graph& graph);
  // Returns -1 if all variables are bound on entry.
  NodeId find_last_binding(const std::vector<SymInt>& values) const;

 private:
  std::map<uint64_t, NodeId> binders_;
};

// The strides of a contiguous tensor with axis order `order`, outermost first.
std::vector<SymInt> compute_contiguous_strides(const Shape& shape, const Axes& order);
// The indices of `variables`, sorted by decreasing absolute stride in `offset`.
Axes sort_axes_by_stride(const SymInt& offset, const Index& variables);

std::string to_string(const Fusion& fusion);

}  // namespace tensmith::ir
