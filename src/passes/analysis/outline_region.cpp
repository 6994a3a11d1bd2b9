#include "passes/analysis/outline_region.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

Shape get_tile_shape(const TileBounds& bounds, Shape full_shape) {
  for (const auto& [axis, span] : bounds) full_shape[axis] = span.length;
  return full_shape;
}

Index shift_index(Index index, const TileBounds& bounds, int64_t direction) {
  for (const auto& [axis, span] : bounds) index[axis] += span.start * direction;
  return index;
}

class TileGraphBuilder {
 public:
  TileGraphBuilder(const Graph& graph, const std::vector<bool>& is_constant,
                   const FusionRegion& region)
      : graph_(graph), is_constant_(is_constant), region_(region) {
    tile_.graph.mark_as_tile_body();
  }

  std::optional<TileGraph> run(const TileBounds& bounds) && {
    bounds_by_node_[region_.get_output()] = bounds;
    for (auto id = region_.members.rbegin(); id != region_.members.rend(); ++id) {
      const Node& node = graph_[*id];
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const auto needed = infer_operand_bounds(node, i, bounds_by_node_[*id]);
        if (!needed) return std::nullopt;
        if (region_.contains_node(node.operands[i]) &&
            bounds_by_node_.emplace(node.operands[i], *needed).first->second != *needed)
          return std::nullopt;
      }
    }
    for (const NodeId id : region_.members) values_[id] = build_tile(id, bounds_by_node_[id]);
    tile_.graph.add_output("", values_[region_.get_output()]);
    return std::move(tile_);
  }

 private:
  std::optional<TileBounds> infer_operand_bounds(const Node& node, size_t operand_index,
                                                 const TileBounds& bounds) const {
    TileBounds needed;
    if (node.is<View>()) {
      return operand_index == 0 && region_.contains_node(node.operands[0])
                 ? infer_view_source_bounds(node, bounds)
                 : needed;
    }
    for (auto [axis, span] : bounds) {
      int from = axis;
      if (const auto* reduce = node.as<Reduce>()) {
        from = get_complement_axes(reduce->axes, graph_[node.operands[0]].rank())[axis];
      } else if (const auto* contraction = node.as<Contraction>()) {
        if (axis == node.rank() - 1) return std::nullopt;
        if (operand_index >= 1 && axis >= contraction->batch_rank) continue;
      } else if (const auto* convolution = node.as<Convolution>()) {
        if (axis == 1) return std::nullopt;
        if (operand_index == 1) continue;
        if (axis > 1) {
          const int64_t stride = convolution->strides[axis - 2];
          const SymInt halo =
              (graph_[node.operands[1]].shape()[axis] - 1) * convolution->dilations[axis - 2];
          span = {span.start * stride, (span.length - 1) * stride + halo + 1};
        }
      }
      needed[from] = span;
    }
    return needed;
  }

  // Each tiled source axis must be affine in the view's indices, with nonnegative strides.
  std::optional<TileBounds> infer_view_source_bounds(const Node& node,
                                                     const TileBounds& bounds) const {
    const Shape& extents = graph_[node.operands[0]].shape();
    const IndexMap& source = node.as<View>()->source;
    const Index index = create_index_variables(get_tile_shape(bounds, node.shape()));
    const Index image = source(shift_index(index, bounds, 1));
    const Index start_index = source(shift_index(Index(index.size()), bounds, 1));
    TileBounds needed;
    for (int axis = 0; axis < std::ssize(image); ++axis) {
      auto uses_variable = [&](const auto& tiled) {
        return depends_on(source.image[axis], source.variables[tiled.first]);
      };
      if (std::ranges::none_of(bounds, uses_variable)) continue;
      Interval span{start_index[axis], 1};
      SymInt rest = image[axis] - start_index[axis];
      for (const SymInt& variable : index) {
        if (variable.is_constant()) continue;
        const auto step = get_stride_along(rest, variable);
        if (!step || !is_provably_nonnegative(*step)) return std::nullopt;
        span.length += *step * (*variable.as_atom()->extent - 1);
        rest = rest - *step * variable;
      }
      if (rest != 0) return std::nullopt;
      if (node.is_padding() && contains(get_padded_axes(graph_, node), axis)) {
        // Clamping the start keeps the length equal for all tiles. Indices outside the clamped
        // interval are outside the source too.
        span.length = min(span.length, extents[axis]);
        span.start = clamp(span.start, 0, extents[axis] - span.length);
      }
      needed[axis] = span;
    }
    return needed;
  }

  Value build_tile(NodeId id, const TileBounds& bounds) {
    const Node& node = graph_[id];
    const TensorType type{node.type.dtype, get_tile_shape(bounds, node.shape())};
    if (!region_.contains_node(id) && !node.is<View>()) {
      return ops::view(import_full_value(id), type.shape,
                       [&](const Index& i) { return shift_index(i, bounds, 1); });
    }
    Values operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      operands.push_back(region_.contains_node(operand)
                             ? values_[operand]
                             : build_tile(operand, *infer_operand_bounds(node, i, bounds)));
    }
    tile_.graph.set_source_node(node.source_node);
    const auto* view = node.as<View>();
    if (view == nullptr || bounds.empty()) return tile_.graph.add(node.primitive, operands, type);

    const TileBounds from = *infer_operand_bounds(node, 0, bounds);
    View tiled{IndexMap::from_function(type.shape, [&](const Index& i) {
      return shift_index(view->source(shift_index(i, bounds, 1)), from, -1);
    })};
    if (view->inverse && !from.empty() &&
        get_element_count(type.shape) == get_element_count(operands[0].shape())) {
      tiled.inverse = IndexMap::from_function(operands[0].shape(), [&](const Index& i) {
        return shift_index((*view->inverse)(shift_index(i, from, 1)), bounds, -1);
      });
    }
    return tile_.graph.add(tiled, operands, type);
  }

  Value import_full_value(NodeId id) {
    const auto [entry, is_new] = values_.try_emplace(id);
    if (!is_new) return entry->second;
    const Node& node = graph_[id];
    // Constants are cloned into the tile, so that they can still be transformed and packed.
    if (node.traits().is_index_arithmetic || is_constant_[id]) {
      const Values operands =
          map(node.operands, [&](NodeId operand) { return import_full_value(operand); });
      tile_.graph.set_source_node(node.source_node);
      return entry->second = tile_.graph.add(node.primitive, operands, node.type);
    }
    tile_.operands.push_back(id);
    return entry->second = tile_.graph.add_input(node.source_node, node.type);
  }

  const Graph& graph_;
  const std::vector<bool>& is_constant_;
  const FusionRegion& region_;
  TileGraph tile_;
  std::map<NodeId, TileBounds> bounds_by_node_;
  std::map<NodeId, Value> values_;
};

}  // namespace

std::optional<TileGraph> outline_tile(const Graph& graph, const std::vector<bool>& is_constant,
                                      const FusionRegion& region, const TileBounds& bounds) {
  return TileGraphBuilder(graph, is_constant, region).run(bounds);
}

Graph replace_regions(const Graph& graph, const RegionBuilder& build_region) {
  Values replacements(graph.size());
  auto rewrite_node = [&](Graph& into, NodeId id, const Values& operands) {
    for (size_t i = 0; i < operands.size(); ++i) replacements[graph[id].operands[i]] = operands[i];
    return build_region(into, id, replacements);
  };
  return graph.rewrite(rewrite_node).rewrite();
}

}  // namespace tensmith::passes
