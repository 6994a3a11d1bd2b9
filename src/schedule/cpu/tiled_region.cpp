// Tile-and-fuse: each task runs all kernels of the region's body on one tile, with intermediate
// values in thread-local scratch memory.
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

class TiledRegionKernel {
 public:
  TiledRegionKernel(ElementEmitter& emitter, ir::Plan plan)
      : outer_(emitter),
        builder_(emitter.builder()),
        root_(emitter.group().root),
        node_(emitter.graph()[root_]),
        region_(*node_.as<ir::TiledRegion>()),
        body_(*region_.body),
        plan_(std::move(plan)) {
    for (size_t i = 0; i < node_.operands.size(); ++i)
      plan_.memory.storage[body_.inputs()[i].node] = outer_.get_storage(node_.operands[i]);
    Index tile_origin(node_.rank());
    for (size_t i = 0; i < region_.axes.size(); ++i)
      tile_origin[region_.axes[i]] = region_.tile_indices[i];
    tile_origin[region_.axes.back()] *= region_.tile_size;
    ir::Storage& result = *plan_.memory.storage[body_.outputs()[0].node];
    result = outer_.get_storage(root_);
    result.base_offset = result.compute_offset(tile_origin);
  }

  KernelCost emit(const CpuTargetInfo& machine) {
    const Shape grid = region_.get_grid_shape(node_.shape());
    const SymInt& extent = node_.shape()[region_.axes.back()];
    KernelCost cost;
    builder_.emit_parallel_for(get_element_count(grid), [&](const SymInt& task) {
      const Index point = unravel_index(task, grid);
      for (size_t i = 0; i < point.size(); ++i)
        builder_.define_size(region_.tile_indices[i], point[i], grid[i]);
      builder_.define_size(
          region_.tile_extent,
          min(extent - region_.tile_indices.back() * region_.tile_size, region_.tile_size),
          min(extent, region_.tile_size));
      for (const ir::FusionGroup& group : plan_.fusion.groups) {
        if (get_element_count(group.extents) == 0) continue;
        ElementEmitter stage(body_, group, plan_.memory, builder_,
                             [this](NodeId id) { return get_buffer(id); });
        const KernelCost stage_cost = emit_group(stage, machine.get_single_core_info());
        cost = {cost.operations + stage_cost.operations, cost.cycles + stage_cost.cycles};
      }
    });
    auto sum_over_tiles = [&](const SymInt& per_tile) {
      return get_element_count(grid) * substitute(per_tile, Index{region_.tile_extent},
                                                  Index{ceil_div(extent, max(grid.back(), 1))});
    };
    return {sum_over_tiles(cost.operations), sum_over_tiles(cost.cycles)};
  }

 private:
  loop::BufferId get_buffer(NodeId id) {
    const ir::Node& node = body_[id];
    if (const auto* input = node.as<ir::Input>())
      return outer_.get_buffer(node_.operands[input->index]);
    if (body_.is_output(id)) return outer_.get_buffer(root_);
    const auto [entry, is_new] = buffers_.try_emplace(id);
    if (is_new) {
      entry->second = node.is<ir::Constant>()
                          ? outer_.add_argument(node.type.dtype, plan_.memory.storage[id]->start)
                          : builder_.add_scratch(node.type.dtype, get_element_count(node.shape()));
    }
    return entry->second;
  }

  ElementEmitter& outer_;
  loop::Builder& builder_;
  const NodeId root_;
  const ir::Node& node_;
  const ir::TiledRegion& region_;
  const ir::Graph& body_;
  ir::Plan plan_;
  std::map<NodeId, loop::BufferId> buffers_;
};

}  // namespace

KernelCost emit_tiled_region(ElementEmitter& emitter, ir::Plan body_plan,
                             const CpuTargetInfo& machine) {
  return TiledRegionKernel(emitter, std::move(body_plan)).emit(machine);
}

}  // namespace tensmith::schedule::cpu
