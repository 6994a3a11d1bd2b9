// Branches and loops. Each body is a subgraph that a callback builds.
#pragma once

#include <map>

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Builds a body subgraph, which may use the symbolic sizes of the enclosing graph directly.
class BodyBuilder {
 public:
  // `operands` collects the captured values; the two bodies of a branch share it.
  BodyBuilder(Graph& outer, Values& operands);

  Graph& graph() const { return *graph_; }
  // Imports a value of the directly enclosing graph. Constants and sizes are cloned, so they remain
  // compile-time values.
  Value capture(Value outer);
  // The outer values whose captured nodes are set in `is_marked`.
  Values get_captured_values(const std::vector<bool>& is_marked) const;

  const std::shared_ptr<Graph>& shared_graph() const { return graph_; }

 private:
  bool is_compile_time_value(Value outer);

  Graph& outer_;
  Values& operands_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::map<ir::NodeId, Value> captured_;
  std::map<ir::NodeId, bool> is_compile_time_;
};

// Whether `size` depends on a variable that a node of `body` binds.
bool is_bound_in(const Graph& body, const SymInt& size);

using BranchBody = std::function<Values(BodyBuilder&)>;

// The two bodies must return the same dtypes and ranks; their extents may differ.
Values create_branch(Value condition, const BranchBody& then_body, const BranchBody& else_body);

struct IterationResult {
  Value condition;  // Whether to continue; empty means true.
  Values carried;   // Extents may change between iterations; ranks may not.
  Values stacked;
};
using LoopBody =
    std::function<IterationResult(BodyBuilder&, const SymInt& iteration, const Values& carried)>;

// Iterates while `condition` (which may be empty) is true, at most `max_trip_count` times. Returns
// the final loop-carried values, then the stacked ones, which have a new leading axis. `body` is
// called again whenever it changes a loop-carried extent.
Values create_loop(Graph& graph, const std::optional<SymInt>& max_trip_count, Value condition,
                   const Values& initial, const LoopBody& body);

}  // namespace tensmith::ops
