#include <unordered_set>

#include "ir/graph/graph.h"
#include "ir/graph/loop_nest.h"
#include "ir/sym/random_seed.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

using Scope = std::unordered_set<uint64_t>;

void verify_in_scope(const Graph& graph, Scope sizes);

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, const Node& node, const std::unordered_set<uint64_t>& sizes)
      : graph_(graph), node_(node), sizes_(sizes) {}

  void run() const {
    check_scope(node_.shape(), {});
    std::visit([&](const auto& primitive) { check_primitive(primitive); }, node_.primitive);
  }

 private:
  const TensorType& get_operand_type(size_t index) const {
    return graph_[node_.operands[index]].type;
  }

  void check_operand_count(size_t min_count, size_t max_count) const {
    const size_t count = node_.operands.size();
    internal_assert(count >= min_count && count <= max_count,
                    "the operand count is in [{}, {}], got {}", min_count, max_count, count);
  }

  void check_operand_dtypes(size_t operands) const {
    for (size_t i = 0; i < operands; ++i) {
      internal_assert(get_operand_type(i).dtype == node_.type.dtype,
                      "operand {} has the result dtype", i);
    }
  }

  void check_scope(const std::vector<SymInt>& values, const Index& bound) const {
    for (const SymInt& value : values) {
      for_each_variable(value, [&](const AtomPtr& variable) {
        internal_assert(sizes_.contains(variable->id) || contains(bound, SymInt(variable)),
                        "variable {} is a bound size or an index variable of the node",
                        variable->name);
      });
    }
  }

  void check_map(const IndexMap& map, size_t from_rank, size_t to_rank) const {
    internal_assert(map.variables.size() == from_rank && map.image.size() == to_rank,
                    "the index map has ranks {} -> {}, got {} -> {}", from_rank, to_rank,
                    map.variables.size(), map.image.size());
    check_scope(map.image, map.variables);
  }

  void check_primitive(const Input& /*input*/) const { check_operand_count(0, 0); }

  void check_primitive(const Constant& constant) const {
    check_operand_count(0, 0);
    internal_assert(get_element_count(node_.shape()) * node_.type.dtype.get_byte_size() ==
                        SymInt(constant.bytes),
                    "the constant's byte size matches its type, got {} bytes", constant.bytes);
  }

  void check_primitive(const Sizes& sizes) const {
    check_operand_count(0, 0);
    check_scope(sizes.values, {});
    internal_assert(get_element_count(node_.shape()) == std::ssize(sizes.values),
                    "the value count matches the shape, got {}", sizes.values.size());
  }

  void check_primitive(const Iota& iota) const {
    check_operand_count(0, 0);
    check_map(iota.value, node_.rank(), 1);
    internal_assert(node_.type.dtype == kInt64, "the Iota dtype is int64, got {}",
                    to_string(node_.type.dtype));
  }

  void check_primitive(const Elementwise& elementwise) const {
    const auto dtypes = map(node_.operands, [&](NodeId id) {
      internal_assert(graph_[id].shape() == node_.shape(),
                      "elementwise operand %{} has the result shape", id);
      return graph_[id].type.dtype;
    });
    internal_assert(
        infer_result_dtype(elementwise.op, dtypes, node_.type.dtype) == node_.type.dtype,
        "the result dtype equals the inferred dtype, got {}", to_string(node_.type.dtype));
  }

  void check_primitive(const View& view) const {
    check_operand_count(1, 2);
    check_operand_dtypes(node_.operands.size());
    check_map(view.source, node_.rank(), get_operand_type(0).shape.size());
    if (view.inverse) check_map(*view.inverse, get_operand_type(0).shape.size(), node_.rank());
    internal_assert(!node_.is_padding() || get_operand_type(1).shape.empty(),
                    "the pad fill value has rank 0");
  }

  void check_primitive(const Concat& concat) const {
    check_operand_count(1, SIZE_MAX);
    check_operand_dtypes(node_.operands.size());
    internal_assert(concat.axis >= 0 && concat.axis < node_.rank(),
                    "the Concat axis is in [0, {}), got {}", node_.rank(), concat.axis);
    SymInt total = 0;
    for (const NodeId id : node_.operands) {
      Shape shape = graph_[id].shape();
      internal_assert(std::ssize(shape) == node_.rank(), "Concat operand %{} has rank {}, got {}",
                      id, node_.rank(), shape.size());
      total += std::exchange(shape[concat.axis], node_.shape()[concat.axis]);
      internal_assert(shape == node_.shape(),
                      "Concat operand %{} matches the result shape except on axis {}", id,
                      concat.axis);
    }
    internal_assert(total == node_.shape()[concat.axis],
                    "the operand extents on axis {} sum to the result extent", concat.axis);
  }

  void check_primitive(const Gather& gather) const {
    const size_t first_index = gather.is_strict ? 2 : 1;
    check_operand_count(first_index + gather.axes.size(), first_index + gather.axes.size());
    check_operand_dtypes(1);
    check_map(gather.source, node_.rank(), get_operand_type(0).shape.size());
    internal_assert(!gather.is_strict || get_operand_type(1) == TensorType{kBool, node_.shape()},
                    "operand 1 of a strict Gather is a bool mask with the result shape");
    for (size_t i = first_index; i < node_.operands.size(); ++i) {
      internal_assert(get_operand_type(i) == TensorType{kInt64, node_.shape()},
                      "index operand {} is int64 and has the result shape", i);
    }
  }

  void check_primitive(const Reduce& reduce) const {
    check_operand_count(1, 1);
    check_operand_dtypes(1);
    const Shape& input_shape = get_operand_type(0).shape;
    internal_assert(
        std::ranges::is_sorted(reduce.axes) &&
            input_shape.size() == node_.rank() + reduce.axes.size() &&
            select_indices(input_shape, get_complement_axes(reduce.axes, input_shape.size())) ==
                node_.shape(),
        "the Reduce axes are sorted, and the result shape is the input shape without them");
  }

  void check_primitive(const EquilibrateAndPackLhs& attrs) const {
    check_operand_count(2, 2);
    const Shape& lhs = get_operand_type(0).shape;
    internal_assert(node_.rank() == 3 && std::ssize(lhs) > attrs.reduction_rank &&
                        get_operand_type(1).shape == Shape{get_element_count(subrange(
                                                         lhs, lhs.size() - attrs.reduction_rank))},
                    "the packed lhs has rank 3, and operand 1 has shape [K]");
  }

  void check_primitive(const WinogradInput& /*form*/) const {
    check_operand_count(1, 1);
    internal_assert(
        node_.rank() == 6 &&
            select_indices(node_.shape(), {2, 3, 4, 0, 1, 5}) == get_operand_type(0).shape,
        "the WinogradInput shape is its operand's shape permuted by [3, 4, 0, 1, 2, 5]");
  }

  void check_primitive(const WinogradOutput& attrs) const {
    check_operand_count(3, 3);
    const Shape& image = node_.shape();
    internal_assert(node_.rank() == 4 && subrange(get_operand_type(0).shape, 2) ==
                                             Shape{image[0], ceil_div(image[1], attrs.tile_size),
                                                   ceil_div(image[2], attrs.tile_size), image[3]},
                    "the tile counts are ceil_div(height or width, {})", attrs.tile_size);
  }

  void check_contraction_dtypes(DType rhs) const {
    const DType lhs = get_operand_type(0).dtype;
    const DType accumulator = node_.type.dtype;
    const bool is_int8 = (lhs == kUInt8 || lhs == kInt8) && rhs == kInt8 && accumulator == kInt32;
    const bool is_int16 = lhs == kInt16 && rhs == kInt16 && accumulator == kInt32;
    const bool is_float = accumulator == kFloat32 && rhs.bits < 32 &&
                          (lhs == kFloat32 || (lhs == kBFloat16 && rhs == lhs));
    internal_assert((lhs == accumulator && rhs == accumulator) || is_int8 || is_int16 || is_float,
                    "the contraction dtypes are a supported combination, got {} x {} -> {}",
                    to_string(lhs), to_string(rhs), to_string(accumulator));
  }

  void check_primitive(const Contraction& attrs) const {
    const bool has_scales = attrs.get_scale_group_size() != 0;
    const bool has_terms = attrs.is_encoded_as<FastInnerProductEncoding>();
    check_operand_count(has_terms ? 4 : has_scales ? 3 : 2, has_terms || has_scales ? 4 : 2);
    check_contraction_dtypes(attrs.get_packed_dtype().value_or(get_operand_type(1).dtype));
    const Shape last = attrs.is_depthwise         ? Shape{node_.shape().back()}
                       : attrs.get_packed_dtype() ? Shape{attrs.get_k_pack_factor()}
                                                  : Shape{};
    internal_assert(
        get_operand_type(0).shape.size() == node_.rank() - 1 + attrs.reduction_rank + last.size(),
        "the lhs has batch, M and K axes, got rank {}", get_operand_type(0).shape.size());
    const ContractionShape extents = get_contraction_shape(graph_, node_);
    auto get_rhs_shape = [&](const Shape& reduction) {
      if (attrs.has_layout<RowMajorLayout>())
        return concatenate(extents.batch, reduction, Shape{extents.columns});
      const int width = attrs.has_layout<KMajorLayout>() ? 1 : attrs.get_panel_width();
      return concatenate(extents.batch, Shape{ceil_div(extents.columns, width)}, reduction,
                         Shape{width});
    };
    internal_assert(get_operand_type(0).shape ==
                            concatenate(extents.batch, extents.rows, extents.reduction, last) &&
                        get_operand_type(1).shape == get_rhs_shape(extents.reduction),
                    "the lhs and rhs extents match the contraction shape");
    for (size_t i = LowPrecisionEncoding::kScalesOperand; has_scales && i < node_.operands.size();
         ++i) {
      const SymInt group_count =
          ceil_div(extents.reduction[0] * attrs.get_k_pack_factor(), attrs.get_scale_group_size());
      internal_assert(get_operand_type(i).shape == get_rhs_shape({group_count}),
                      "operand {} has one row per group of {} K elements", i,
                      attrs.get_scale_group_size());
    }
  }

  void check_primitive(const Convolution& attrs) const {
    check_operand_count(2, 2);
    check_contraction_dtypes(get_operand_type(1).dtype);
    const Shape& input = get_operand_type(0).shape;
    const Shape& weights = get_operand_type(1).shape;
    internal_assert(input.size() == attrs.strides.size() + 2 && weights.size() == input.size() &&
                        attrs.dilations.size() == attrs.strides.size() &&
                        std::ssize(input) == node_.rank(),
                    "the input, weight and result ranks are {}", attrs.strides.size() + 2);
    internal_assert(input[1] == weights[1] * attrs.groups && node_.shape()[1] == weights[0],
                    "the weight shape matches the input and output channels for groups = {}",
                    attrs.groups);
  }

  void check_primitive(const Scatter& scatter) const {
    check_operand_count(scatter.axes.size() + 2, scatter.axes.size() + 2);
    check_operand_dtypes(2);
    internal_assert(get_operand_type(0) == node_.type,
                    "the Scatter result type equals the type of operand 0");
    check_map(scatter.target, get_operand_type(1).shape.size(), node_.rank());
    for (size_t i = 2; i < node_.operands.size(); ++i) {
      internal_assert(get_operand_type(i) == TensorType{kInt64, get_operand_type(1).shape},
                      "index operand {} is int64 and has the shape of the updates", i);
    }
  }

  void check_primitive(const Scan& scan) const {
    check_operand_count(1, 1);
    internal_assert(get_operand_type(0) == node_.type && scan.axis >= 0 && scan.axis < node_.rank(),
                    "the Scan has its operand's type and an axis in [0, {}), got {}", node_.rank(),
                    scan.axis);
  }

  void check_primitive(const Sort& /*sort*/) const {
    check_operand_count(1, 1);
    const Shape& keys = get_operand_type(0).shape;
    internal_assert(
        node_.type.dtype == kInt64 && node_.rank() > 0 && keys.size() == node_.shape().size() &&
            std::equal(keys.begin(), keys.end() - 1, node_.shape().begin()),
        "the Sort result is int64 and matches its operand's shape except on the last axis");
  }

  void check_primitive(const BindSymbolicSize& /*measure*/) const {
    check_operand_count(1, 1);
    internal_assert(get_operand_type(0) == TensorType{kInt64, {}},
                    "the BindSymbolicSize operand is an int64 scalar, got {}",
                    to_string(get_operand_type(0)));
  }

  void check_primitive(const ControlFlow& control) const {
    check_operand_count(1, SIZE_MAX);
    internal_assert(get_operand_type(0) == TensorType{kBool, {}},
                    "the condition is a bool scalar, got {}", to_string(get_operand_type(0)));
    internal_assert(control.bodies.size() == (control.iteration ? 1 : 2),
                    "a loop has 1 body and a branch has 2, got {}", control.bodies.size());
    for (const auto& body : control.bodies) {
      internal_assert(body->inputs().size() < node_.operands.size(),
                      "the body has fewer than {} inputs, got {}", node_.operands.size(),
                      body->inputs().size());
      internal_assert(
          body->outputs().size() == control.results.size() + (control.iteration ? 1 : 0),
          "the body has an output for each of {} results, got {}", control.results.size(),
          body->outputs().size());
      verify_in_scope(*body, sizes_);
    }
  }

  void check_primitive(const TiledRegion& region) const {
    const Graph& body = *region.body;
    check_operand_count(body.inputs().size(), body.inputs().size());
    for (size_t i = 0; i < node_.operands.size(); ++i)
      internal_assert(get_operand_type(i) == body[body.inputs()[i].node].type,
                      "operand {} has the type of the corresponding body input", i);
    TensorType tile_type = node_.type;
    for (const int axis : region.axes)
      tile_type.shape[axis] = axis == region.axes.back() ? region.tile_extent : 1;
    internal_assert(body.is_tile_body() && body[body.outputs().at(0).node].type == tile_type,
                    "the body is a tile body with output type {}", to_string(tile_type));
    Scope body_scope = sizes_;
    for (const SymInt& variable : concatenate(region.tile_indices, Index{region.tile_extent})) {
      if (!variable.is_constant()) body_scope.insert(variable.as_atom()->id);
    }
    verify_in_scope(body, std::move(body_scope));
  }

  void check_primitive(const Nest& nest) const {
    const LoopNest& attrs = *nest.loop_nest;
    const size_t reads = attrs.body.inputs().size() - attrs.get_first_operand_index();
    const size_t operands = reads + (attrs.device == LoopNest::DeviceKind::kAny ? 0 : 1);
    check_operand_count(operands, operands);
    for (size_t i = 0; i < reads; ++i) {
      internal_assert(
          get_operand_type(i) ==
              attrs.body[attrs.body.inputs()[attrs.get_first_operand_index() + i].node].type,
          "operand {} has the type of the corresponding body input", i);
    }
    internal_assert(attrs.body[attrs.get_result_node()].type == node_.type,
                    "the body's output type is {}", to_string(node_.type));
    verify_in_scope(attrs.body, sizes_);
  }

  static void check_primitive(const External& call) {
    internal_assert(!call.backend.empty(), "External::backend is not empty");
  }

  void check_primitive(const Result& result) const {
    check_operand_count(1, 1);
    if (graph_[node_.operands[0]].is<External>())
      return internal_assert(result.index > 0,
                             "the Result index of an External is positive, got {}", result.index);
    const auto* control = graph_[node_.operands[0]].as<ControlFlow>();
    internal_assert(control != nullptr && control->results.at(result.index) == node_.type,
                    "the node has the type of result {} of its ControlFlow operand", result.index);
  }

  const Graph& graph_;
  const Node& node_;
  const std::unordered_set<uint64_t>& sizes_;
};

void verify_in_scope(const Graph& graph, Scope sizes) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const SymInt& size : node.get_bound_variables()) sizes.insert(size.as_atom()->id);
    try {
      internal_assert(
          std::ranges::all_of(node.operands, [&](NodeId o) { return o >= 0 && o < id; }),
          "all operand ids are less than {}", id);
      NodeVerifier(graph, node, sizes).run();
    } catch (const std::exception& error) {
      throw InternalError(fmt::format("node %{} ({}, from {}): {}", id, get_primitive_name(node),
                                      node.source_node, error.what()));
    }
  }
}

}  // namespace

void verify(const Graph& graph) {
  Scope sizes = {get_random_seed_variable().as_atom()->id};
  for (const NamedNode& input : graph.inputs()) {
    for (const SymInt& extent : graph[input.node].shape()) {
      for_each_variable(extent, [&](const AtomPtr& size) { sizes.insert(size->id); });
    }
  }
  verify_in_scope(graph, std::move(sizes));
}

}  // namespace tensmith::ir
