#include "ops/vision/sampling.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// With channels last, each tap is one vector load. An intermediate can be produced in that layout
// at little cost, but a graph input must be transposed first.
bool prefers_channels_last(Value x, const SymInt& read_count) {
  constexpr int64_t kMinVectorChannels = 16;
  constexpr int64_t kMinReadsPerElement = 8;
  if (get_size_hint(x.extent(1)) < kMinVectorChannels) return false;
  while (x.node().is<ir::View>()) x = x.get_operand(0);
  return !x.node().is<ir::Input>() || get_size_hint(read_count) / kMinReadsPerElement >=
                                          get_size_hint(get_element_count(x.shape()));
}

// Stores [n, c, position] with its last two axes swapped.
Value copy_to_channels_last(Value x) {
  return move_axis(apply_op(ScalarOp::kCopy, {move_axis(x, 1, 2)}), 2, 1);
}

Value reflect_indices(Value elements, const SymInt& extent, bool about_centers) {
  auto to_coordinate = [&](const SymInt& size) {
    return cast_size(elements.graph(), size, elements.dtype());
  };
  const SymInt period = about_centers ? max(2 * extent - 2, 1) : 2 * extent;
  const Value phase = elements - apply_op(ScalarOp::kFloor, {elements / to_coordinate(period)}) *
                                     to_coordinate(period);
  return minimum(phase, to_coordinate(about_centers ? period : period - 1) - phase);
}

// `coordinates` holds one [n, 1, point...] for each spatial axis, counted in elements.
Value sample_coordinates(Value x, const Values& coordinates, Interpolation mode,
                         BorderMode border_mode, bool reflect_about_centers) {
  const auto axes = map(iota_vector(0, x.rank() - 2), [&](int axis) {
    const SymInt& extent = x.extent(axis + 2);
    Value coordinate = coordinates[axis];
    const Value last = cast_size(x.graph(), extent - 1, coordinate.dtype());
    // The result is constant beyond the radius, and an infinite coordinate has no valid weights.
    const int radius = get_filter_radius(mode);
    if (border_mode == BorderMode::kEdge)
      coordinate = minimum(maximum(coordinate, -radius), last + radius);
    if (border_mode == BorderMode::kCoordinateReflection)
      coordinate = reflect_indices(coordinate, extent, reflect_about_centers);
    Taps taps = mode == Interpolation::kNearest
                    ? Taps{apply_op(ScalarOp::kRound, {coordinate}),
                           broadcast_to(create_scalar_like(coordinate, 1), coordinate.shape())}
                    : compute_taps(coordinate, mode);
    if (border_mode == BorderMode::kZeros) {
      taps.weights = where((taps.indices < 0) | (taps.indices > last), 0, taps.weights);
    } else if (border_mode == BorderMode::kReflection) {
      taps.indices = reflect_indices(taps.indices, extent, reflect_about_centers);
    }
    return taps;
  });
  return gather_taps(x, axes).compute_weighted_sum();
}

}  // namespace

Taps compute_taps(Value coordinates, Interpolation mode) {
  const int radius = get_filter_radius(mode);
  const Value offsets = iota(coordinates.graph(), {SymInt(2) * radius},
                             [&](const Index& i) { return i[0] + 1 - radius; });
  const Value elements = apply_op(ScalarOp::kFloor, {coordinates}) +
                         align_to_axis(cast(offsets, coordinates.dtype()), 1, coordinates.rank());
  return {elements, compute_filter_weight(mode, elements - coordinates)};
}

Value TapSamples::reduce_taps(ScalarOp op, Value terms) const {
  if (!is_channels_last) return squeeze(reduce(op, terms, tap_axes), tap_axes);
  const Axes taps = iota_vector(1, tap_axes.back());
  const Value reduced = squeeze(reduce(op, move_axis(terms, 1, terms.rank() - 1), taps), taps);
  return move_axis(reduced, reduced.rank() - 1, 1);
}

Value TapSamples::compute_weighted_sum() const {
  const Value terms = where(equal(weights, 0), 0, values * cast(weights, values.dtype()));
  return reduce_taps(ScalarOp::kAdd, terms);
}

TapSamples gather_taps(Value x, const std::vector<Taps>& axes, Value batch_indices) {
  Graph& graph = x.graph();
  const int rank = static_cast<int>(axes.size());
  // All channels share one index table and one weight table.
  Value flat_index;
  Value weights;
  for (int axis = 0; axis < rank; ++axis) {
    const SymInt& extent = x.extent(axis + 2);
    const Axes added = concatenate(iota_vector(1, axis + 2), iota_vector(axis + 3, rank + 2));
    const Value element = unsqueeze(clamp_to_index(axes[axis].indices, extent), added);
    const Value weight = unsqueeze(axes[axis].weights, added);
    flat_index = axis == 0 ? element : flat_index * create_sizes(graph, {extent}, {}) + element;
    weights = axis == 0 ? weight : weights * weight;
  }
  Shape shape = flat_index.shape();
  shape[1] = x.extent(1);
  Values indices = {broadcast_to(flat_index, shape)};
  if (batch_indices) {
    indices.insert(
        indices.begin(),
        broadcast_to(align_to_axis(cast(batch_indices, ir::kInt64), 0, flat_index.rank()), shape));
  }
  Value flat = reshape(x, {x.extent(0), x.extent(1), get_element_count(subrange(x.shape(), 2))});
  const bool is_channels_last = prefers_channels_last(x, get_element_count(shape));
  if (is_channels_last) flat = copy_to_channels_last(flat);
  const auto source = ir::IndexMap::from_function(
      shape, [&](const Index& i) { return Index{batch_indices ? SymInt(0) : i[0], i[1], 0}; });
  const Value values = graph.add(ir::Gather{source, batch_indices ? Axes{0, 2} : Axes{2}},
                                 concatenate(Values{flat}, indices), {x.dtype(), shape});
  return {values, weights, iota_vector(2, rank + 2), is_channels_last};
}

Value grid_sample(Value x, Value grid, Interpolation mode, BorderMode border_mode,
                  bool align_corners) {
  require_rank_at_least(x, 3, "the input");
  Graph& graph = x.graph();
  const int rank = x.rank() - 2;
  const std::string message = fmt::format(
      "grid_sample of {} expects a floating-point grid [batch, output..., spatial rank], got {}",
      to_string(x.type()), to_string(grid.type()));
  if (grid.rank() != x.rank() || !grid.dtype().is_float()) throw InvalidInput(message);
  require_equal(graph, grid.extent(0), x.extent(0), message);
  require_equal(graph, grid.extent(-1), rank, message);
  grid = move_axis(promote_to_float(grid), rank + 1, 1);
  const Values coordinates = map(iota_vector(0, rank), [&](int axis) {
    const Value from_start = narrow(grid, 1, rank - 1 - axis, 1) + 1;
    const Value extent = cast_size(graph, x.extent(axis + 2), grid.dtype());
    return align_corners ? from_start / 2 * (extent - 1) : (from_start * extent - 1) / 2;
  });
  if (mode == Interpolation::kNearest)
    return sample_coordinates(x, coordinates, mode, border_mode, align_corners);
  return cast(
      sample_coordinates(promote_to_float(x), coordinates, mode, border_mode, align_corners),
      x.dtype());
}

Value affine_grid(Value theta, const Shape& extents, bool align_corners) {
  Graph& graph = theta.graph();
  const int rank = static_cast<int>(extents.size());
  const std::string message =
      fmt::format("theta must be floating-point with the shape [N, {}, {}], got {}", rank, rank + 1,
                  to_string(theta.type()));
  if (theta.rank() != 3 || !theta.dtype().is_float()) throw InvalidInput(message);
  require_equal(graph, theta.extent(1), rank, message);
  require_equal(graph, theta.extent(2), rank + 1, message);
  auto get_column = [&](int index) {
    return reshape(narrow(theta, 2, index, 1),
                   concatenate(Shape{theta.extent(0)}, Shape(rank, 1), Shape{rank}));
  };
  Value grid = get_column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const SymInt& extent = extents[axis];
    const SymInt span = align_corners ? max(extent - 1, 1) : extent;
    const Value doubled = iota(
        graph, {extent}, [&](const Index& i) { return 2 * i[0] + (align_corners ? 0 : 1) - span; });
    const Value coordinate = cast(doubled, theta.dtype()) / cast_size(graph, span, theta.dtype());
    grid = grid + align_to_axis(coordinate, axis + 1, rank + 2) * get_column(rank - 1 - axis);
  }
  return grid;
}

// The offset taps are sampled onto a new spatial axis, which a convolution then reduces.
Value deformable_convolution(Value x, Value weights, Value bias, const Window& window,
                             int64_t groups, const Deformation& deformation) {
  window.validate_input(x);
  if (deformation.groups < 1)
    throw_invalid_input("offset_group must be positive, got {}", deformation.groups);
  Graph& graph = x.graph();
  const int rank = x.rank() - 2;
  const Shape outputs = window.compute_output_extents(x);
  const Shape extents(window.extents.begin(), window.extents.end());
  const SymInt taps = get_element_count(extents);
  const SymInt images = x.extent(0) * deformation.groups;
  auto reshape_per_tap = [&](Value tensor, int count, std::string_view name) {
    const Shape expected =
        concatenate(Shape{x.extent(0), taps * deformation.groups * count}, outputs);
    const std::string message = fmt::format("the {} must have the shape {}, got {}", name,
                                            to_string(expected), to_string(tensor.shape()));
    if (tensor.rank() != x.rank()) throw InvalidInput(message);
    for (int axis = 0; axis < x.rank(); ++axis) {
      require_equal(graph, tensor.extent(axis), expected[axis], message);
    }
    const Shape shape = concatenate(Shape{images, taps, count}, outputs);
    return move_axis(reshape(assume_shape(tensor, expected), shape), 2, 1);
  };
  const Value offsets = reshape_per_tap(deformation.offsets, rank, "offsets");
  const Values coordinates = map(iota_vector(0, rank), [&](int axis) {
    const Value regular = iota(graph, concatenate(Shape{taps}, outputs), [&](const Index& i) {
      return i[axis + 1] * window.strides[axis] - window.pads_before[axis] +
             unravel_index(i[0], extents)[axis] * window.dilations[axis];
    });
    return narrow(offsets, 1, axis, 1) + cast(regular, offsets.dtype());
  });
  const Value grouped =
      reshape(x, concatenate(Shape{images, floor_div(x.extent(1), deformation.groups)},
                             subrange(x.shape(), 2)));
  Value samples =
      sample_coordinates(grouped, coordinates, Interpolation::kLinear, BorderMode::kZeros, false);
  if (deformation.mask) samples = samples * reshape_per_tap(deformation.mask, 1, "mask");

  Window tap_window = Window::create_pointwise(rank + 1);
  tap_window.extents[0] = taps.value();
  const Shape filters = concatenate(subrange(weights.shape(), 0, 2), Shape{taps}, Shape(rank, 1));
  samples = reshape(samples, concatenate(subrange(x.shape(), 0, 2), Shape{taps}, outputs));
  return squeeze(convolution(samples, reshape(weights, filters), bias, tap_window, groups), {2});
}

}  // namespace tensmith::ops
