// Bounds inference and outlining for tiling: computes the slice of each node that one output tile
// needs, and builds the subgraph for that tile.
#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "ir/graph/graph.h"

namespace tensmith::passes {

// A set of nodes in which only the last has users outside the set.
struct FusionRegion {
  std::vector<ir::NodeId> members;  // In topological order.
  ir::NodeId first_contraction;
  ir::NodeId last_contraction;

  ir::NodeId get_output() const { return members.back(); }
  bool contains_node(ir::NodeId id) const { return std::ranges::binary_search(members, id); }
};

// A range of indices along one axis.
struct Interval {
  ir::SymInt start;
  ir::SymInt length;
  bool operator==(const Interval&) const = default;
};

// Keyed by axis. Absent axes are not tiled.
using TileBounds = std::map<int, Interval>;

struct TileGraph {
  ir::Graph graph;
  std::vector<ir::NodeId> operands;  // The outer node for each input of `graph`.
};

// Builds the subgraph for the tile `bounds` of the region's output. Returns nullopt if a member
// would need two different slices, or if a contraction's weights would be tiled.
std::optional<TileGraph> outline_tile(const ir::Graph& graph, const std::vector<bool>& is_constant,
                                      const FusionRegion& region, const TileBounds& bounds);

// Rewrites `graph`. `build_region` returns the node that replaces a region's output, or an empty
// Value for other nodes; `replacements` maps the operands of the region to the new graph.
using RegionBuilder =
    std::function<ir::Value(ir::Graph& into, ir::NodeId id, const ir::Values& replacements)>;
[[nodiscard]] ir::Graph replace_regions(const ir::Graph& graph, const RegionBuilder& build_region);

}  // namespace tensmith::passes
