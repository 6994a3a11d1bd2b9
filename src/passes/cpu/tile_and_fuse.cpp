#include "passes/cpu/tile_and_fuse.h"

#include <set>

#include "ir/program/plan.h"
#include "ops/core/elementwise.h"
#include "passes/analysis/outline_region.h"
#include "passes/common/fold_constants.h"
#include "passes/common/lower_convolutions.h"
#include "support/cancellation.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int kMaxContractions = 4;
constexpr size_t kMaxMembers = 100;

struct TilingPlan {
  FusionRegion region;
  TiledRegion tiled_region;
  std::vector<NodeId> operands;
  double saved_cycles = 0;
};

bool is_bijective_view(const Node& node) { return node.is<View>() && node.as<View>()->inverse; }

// Prefers divisors of `extent`, which need no code for partial tiles.
std::vector<int64_t> get_tile_size_candidates(const SymInt& extent) {
  constexpr int64_t kDynamicExtentTileSize = 128;
  constexpr int64_t kMaxTileSize = 512;
  if (!extent.is_constant()) return {1, kDynamicExtentTileSize};
  std::set<int64_t> lengths;
  for (int64_t target_size = 1; target_size < std::min(extent.value(), kMaxTileSize);
       target_size += (target_size + 1) / 2) {
    int64_t length = target_size;
    while (length < 2 * target_size && extent.value() % length != 0) ++length;
    if (length == 2 * target_size || length == extent)
      length = ceil_div(extent, ceil_div(extent, target_size)).value();
    lengths.insert(length);
  }
  return {lengths.begin(), lengths.end()};
}

class TileFuser {
 public:
  TileFuser(const Graph& graph, const TilingCostModel& costs)
      : graph_(graph),
        costs_(costs),
        users_(graph.compute_users()),
        is_constant_(find_constant_nodes(graph)) {}

  Graph run() const {
    const std::map<NodeId, TilingPlan> plans = select_best_plans();
    if (plans.empty()) return graph_;
    return replace_regions(graph_, [&](Graph& into, NodeId id, const Values& replacements) {
      const auto plan = plans.find(id);
      return plan == plans.end() ? Value() : add_tiled_region(into, plan->second, replacements);
    });
  }

 private:
  // The non-overlapping regions with the maximum total saving, keyed by output node.
  std::map<NodeId, TilingPlan> select_best_plans() const {
    std::vector<double> savings(graph_.size() + 1);  // Best saving over nodes [id, end).
    std::map<NodeId, TilingPlan> starting_at;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      throw_if_cancelled();
      savings[id] = savings[id + 1];
      if (!graph_[id].is_contraction_or_conv() || is_constant_[id] ||
          (users_[id].empty() && !graph_.is_output(id)))
        continue;
      for (const FusionRegion& region : enumerate_regions(id)) {
        TilingPlan plan = find_best_tiling(region);
        const double total = plan.saved_cycles + savings[plan.region.get_output() + 1];
        if (plan.saved_cycles <= 0 || total <= savings[id]) continue;
        savings[id] = total;
        starting_at[id] = std::move(plan);
      }
    }
    std::map<NodeId, TilingPlan> plans;
    for (auto& [first, plan] : starting_at) {
      if (plans.empty() || first > plans.rbegin()->first)
        plans[plan.region.get_output()] = std::move(plan);
    }
    return plans;
  }

  // Each region ends in a contraction's epilogue or a pooling, at a post-dominator of its members.
  std::vector<FusionRegion> enumerate_regions(NodeId first) const {
    std::vector<FusionRegion> regions;
    FusionRegion current{.first_contraction = first};
    std::set<NodeId> worklist = {first};
    int contraction_count = 0;
    int64_t weight_bytes = 0;
    bool in_epilogue = false;
    while (!worklist.empty() && current.members.size() < kMaxMembers) {
      const NodeId id = worklist.extract(worklist.begin()).value();
      const Node& node = graph_[id];
      if (node.is_contraction_or_conv()) {
        const TensorType& rhs = graph_[node.operands[1]].type;
        if (is_constant_[node.operands[1]])
          weight_bytes += get_element_count(rhs.shape).value() * rhs.dtype.bits / 8;
        if (++contraction_count > kMaxContractions || weight_bytes > costs_.max_weight_bytes) break;
        current.last_contraction = id;
      } else if (!node.is<Elementwise>() && !node.is<View>() && !node.is<Reduce>()) {
        break;
      }
      in_epilogue = node.is_contraction_or_conv() || is_pooling(node) ||
                    (in_epilogue && (node.is<Elementwise>() || is_bijective_view(node)));
      current.members.push_back(id);
      if (worklist.empty() && in_epilogue && !node.is<View>()) {
        if (!regions.empty() && regions.back().last_contraction == current.last_contraction &&
            !is_pooling(node))
          regions.pop_back();
        regions.push_back(current);
      }
      if (graph_.is_output(id)) break;
      worklist.insert(users_[id].begin(), users_[id].end());
    }
    return map(regions,
               [&](const FusionRegion& region) { return add_unfusible_producers(region); });
  }

  bool is_pooling(const Node& node) const {
    if (!node.is<Reduce>()) return false;
    const Node& windows = graph_[node.operands[0]];
    return windows.is_unpadded_view() && windows.rank() > graph_[windows.operands[0]].rank();
  }

  // Adds elementwise producers used only by the region, which would otherwise be separate kernels.
  FusionRegion add_unfusible_producers(FusionRegion region) const {
    std::set<NodeId> members(region.members.begin(), region.members.end());
    auto is_member = [&](NodeId id) { return members.contains(id); };
    for (auto id = members.rbegin(); id != members.rend() && members.size() < kMaxMembers; ++id) {
      for (const NodeId operand : graph_[*id].operands) {
        if (needs_separate_kernel(operand) && std::ranges::all_of(users_[operand], is_member))
          members.insert(operand);
      }
    }
    region.members.assign(members.begin(), members.end());
    return region;
  }

  bool needs_separate_kernel(NodeId id) const {
    const Node& node = graph_[id];
    if (is_constant_[id] || graph_.is_output(id)) return false;
    if (is_bijective_view(node))
      return users_[node.operands[0]].size() == 1 && needs_separate_kernel(node.operands[0]);
    return node.is<Elementwise>() && std::ranges::none_of(node.operands, [&](NodeId operand) {
             while (is_bijective_view(graph_[operand])) operand = graph_[operand].operands[0];
             const Node& source = graph_[operand];
             return !is_constant_[operand] &&
                    (source.is<Elementwise>() || source.is_contraction_or_conv()) &&
                    (users_[operand].size() == 1 ||
                     std::ranges::all_of(users_[operand], [&](NodeId user) {
                       return graph_[user].is<Elementwise>();
                     }));
           });
  }

  // The output's axes, in the order in which the last contraction writes them.
  Axes get_output_layout(const FusionRegion& region) const {
    std::set<NodeId> epilogue = {region.last_contraction};
    auto in_epilogue = [&](NodeId id) { return epilogue.contains(id); };
    for (const NodeId id : region.members) {
      if (std::ranges::any_of(graph_[id].operands, in_epilogue)) epilogue.insert(id);
    }
    const Index variables = create_index_variables(graph_[region.get_output()].shape());
    Index index = variables;
    for (NodeId id = region.get_output(); id != region.last_contraction;) {
      const Node& node = graph_[id];
      if (node.is<View>()) index = node.as<View>()->source(index);
      if (const auto* pool = node.as<Reduce>())
        index = insert_at_axes(index, pool->axes, Index(pool->axes.size()));
      id = *std::ranges::find_if(node.operands, in_epilogue);
    }
    const Node& contraction = graph_[region.last_contraction];
    Axes axes = iota_vector(0, contraction.rank());
    if (contraction.is<Convolution>()) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
    return sort_axes_by_stride(
        compute_offset(index, compute_contiguous_strides(contraction.shape(), axes)), variables);
  }

  // Tries tiling each axis of the layout, with tile size 1 on all outer axes.
  TilingPlan find_best_tiling(const FusionRegion& region) const {
    TilingPlan best{region};
    const Shape& shape = graph_[region.get_output()].shape();
    if (get_element_count(shape) == 0) return best;
    const double untiled_cycles =
        costs_.estimate_untiled(outline_tile(graph_, is_constant_, region, {})->graph);
    TiledRegion tiled_region{.layout = get_output_layout(region)};
    TileBounds bounds;
    for (const int axis : tiled_region.layout) {
      if (shape[axis] == 1) continue;
      tiled_region.axes.push_back(axis);
      const SymInt& tile_index =
          tiled_region.tile_indices.emplace_back(SymInt::create_size("block", 0));
      for (const int64_t length : get_tile_size_candidates(shape[axis])) {
        tiled_region.tile_size = length;
        tiled_region.tile_extent =
            floor_mod(shape[axis], length) == 0
                ? length
                : SymInt::create_size("filled", std::min(length, get_size_hint(shape[axis])));
        bounds[axis] = {tile_index * length, tiled_region.tile_extent};
        auto tile = outline_tile(graph_, is_constant_, region, bounds);
        if (!tile) return best;
        const double saved_cycles =
            untiled_cycles - costs_.estimate_tiled(tile->graph, tiled_region.get_grid_shape(shape));
        if (saved_cycles <= 0 || saved_cycles < best.saved_cycles) continue;
        tiled_region.body = std::make_shared<const Graph>(std::move(tile->graph));
        best = {region, tiled_region, std::move(tile->operands), saved_cycles};
      }
      bounds[axis] = {tile_index, 1};
    }
    return best;
  }

  Value add_tiled_region(Graph& into, const TilingPlan& plan, const Values& replacements) const {
    into.set_source_node(graph_[plan.region.first_contraction].source_node);
    Values operands = select_indices(replacements, plan.operands);
    if (prefers_channels_last(graph_, graph_[plan.region.first_contraction]))
      operands = map(operands, copy_graph_input);
    const NodeId end = plan.region.get_output();
    const Value result = into.add(plan.tiled_region, operands, graph_[end].type);
    // Outputs are row-major, which may prevent vector stores from the tile.
    const bool needs_transpose =
        graph_.is_output(end) && plan.tiled_region.layout.back() != result.rank() - 1;
    return needs_transpose ? ops::apply_op(ScalarOp::kCopy, {result}) : result;
  }

  const Graph& graph_;
  const TilingCostModel& costs_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_constant_;
};

}  // namespace

Graph tile_and_fuse(const Graph& graph, const TilingCostModel& costs) {
  return TileFuser(graph, costs).run();
}

}  // namespace tensmith::passes
