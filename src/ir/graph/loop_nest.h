// A computation with an explicit loop schedule: the payload of a Nest node.
#pragma once

#include <utility>

#include "ir/graph/graph.h"

namespace tensmith::ir {

struct NestLoop {
  // The iterator type: a spatial axis of the result, a reduction axis or a scan axis.
  enum class Role { kSpatial, kReduction, kScan };
  // On a GPU, kParallel maps to thread blocks.
  enum class Kind { kSerial, kUnrolled, kVector, kParallel, kThreads };

  std::string name;
  SymInt extent;
  Role role;
  Kind kind = Kind::kSerial;
  SymInt variable;
  int64_t step = 1;  // Stride along the original, unsplit axis.

  // Whether its iterations run concurrently, so that its index in the order is irrelevant.
  bool is_vector_or_thread() const { return kind == Kind::kVector || kind == Kind::kThreads; }
};

// A loop schedule. A transformation that could change the result throws InvalidInput.
class LoopOrder {
 public:
  // The predicate `index < extent`, needed when a split factor does not divide the extent.
  struct BoundsGuard {
    SymInt index;
    SymInt extent;
  };

  // Adds an axis, and an innermost loop over it.
  void add_axis(std::string name, const SymInt& extent, NestLoop::Role role);
  // Returns the names of the outer and inner loops. The inner loop has extent `factor`.
  std::pair<std::string, std::string> split(const std::string& name, int64_t factor);
  // Permutes the named loops into this order, outermost first. Other loops do not move.
  void reorder(const std::vector<std::string>& names);
  void set_kind(const std::string& name, NestLoop::Kind kind);

  const std::vector<NestLoop>& loops() const { return loops_; }
  const NestLoop& find_loop(const std::string& name) const { return loops_[get_loop_index(name)]; }
  // Parallel loops, then serial and unrolled loops, then thread loops, then the vector loop.
  std::vector<NestLoop> get_execution_order() const;
  // The index along each axis, as an expression of the loop variables.
  const Index& axis_indices() const { return axis_indices_; }
  const std::vector<BoundsGuard>& guards() const { return guards_; }

 private:
  size_t get_loop_index(const std::string& name) const;

  std::vector<NestLoop> loops_;
  Index axis_indices_;
  std::vector<BoundsGuard> guards_;
};

// A tile of a tensor that is staged in fast memory for the inner loops.
struct NestCache {
  std::string name;
  int depth;    // Number of enclosing loops, in execution order.
  Index start;  // In terms of the enclosing loop variables. The tile may be out of bounds.
  Shape extents;
};

struct LoopNest {
  enum class DeviceKind { kAny, kCpu, kGpu };

  // No node of the body is materialized. Inputs: the carried value (a reduction's accumulator or a
  // scan's previous element), each cache, and the node's operands. Outputs: the result, the
  // reduction's terms or the scan's initial value, and the source of each cache.
  Graph body;
  std::optional<ScalarOp> reduction;
  // Spatial axes, then reduction axes. Without an explicit schedule, one loop per axis.
  LoopOrder order;
  bool has_explicit_schedule = true;
  std::vector<NestCache> caches;
  std::vector<bool> is_read_once;  // Per operand: whether each element is read at most once.
  // Unless kAny, an extra last operand holds the fallback result for other devices.
  DeviceKind device = DeviceKind::kAny;

  NodeId get_carried_node() const { return body.inputs()[0].node; }
  NodeId get_cache_node(size_t cache) const { return body.inputs()[1 + cache].node; }
  int get_first_operand_index() const { return static_cast<int>(1 + caches.size()); }
  NodeId get_result_node() const { return body.outputs()[0].node; }
  NodeId get_terms_or_initial_node() const { return body.outputs()[1].node; }
  NodeId get_cache_source(size_t cache) const { return body.outputs()[2 + cache].node; }
};

std::string to_string(const LoopOrder& order);

}  // namespace tensmith::ir
