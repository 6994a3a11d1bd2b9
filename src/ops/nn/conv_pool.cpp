#include "ops/nn/conv_pool.h"

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

Value pad_spatial_axes(Value x, const Shape& before, const Shape& after, const Scalar& fill) {
  return pad(x, concatenate(Shape(2), before), concatenate(Shape(2), after),
             create_scalar(x.graph(), fill));
}

// [n, c, output..., tap...]. Out-of-range taps read the identity of `op`.
Value extract_windows(ScalarOp op, Value x, const Window& window, const Shape& outputs) {
  const int spatial_rank = x.rank() - 2;
  Shape after;
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const SymInt end = (outputs[axis] - 1) * window.strides[axis] + window.get_dilated_extent(axis);
    after.push_back(max(end - window.pads_before[axis] - x.extent(axis + 2), 0));
  }
  const Value padded =
      pad_spatial_axes(x, window.pads_before, after, get_reduction_identity(op, x.dtype()));
  const Shape shape = concatenate(subrange(x.shape(), 0, 2), outputs,
                                  Shape(window.extents.begin(), window.extents.end()));
  return view(padded, shape, [&](const Index& i) {
    Index source = subrange(i, 0, x.rank());
    for (int axis = 0; axis < spatial_rank; ++axis) {
      source[axis + 2] =
          i[axis + 2] * window.strides[axis] + i[x.rank() + axis] * window.dilations[axis];
    }
    return source;
  });
}

Value reduce_taps(ScalarOp op, Value windows) {
  const Axes taps = iota_vector(windows.rank() / 2 + 1, windows.rank());
  return squeeze(reduce(op, windows, taps), taps);
}

Value reduce_windows(ScalarOp op, Value x, const Window& window, const Shape& outputs) {
  return reduce_taps(op, extract_windows(op, x, window, outputs));
}

bool may_exceed_input(Value x, const Window& window) {
  return window.allow_small_input &&
         std::ranges::any_of(iota_vector(0, x.rank() - 2), [&](int axis) {
           const SymInt pads = window.pads_before[axis] + window.pads_after[axis];
           return window.strides[axis] > 1 &&
                  !is_provably_nonnegative(max(x.extent(axis + 2), 1) + pads -
                                           window.get_dilated_extent(axis));
         });
}

}  // namespace

SymInt Window::get_dilated_extent(size_t axis) const {
  return SymInt(extents[axis] - 1) * dilations[axis] + 1;
}

Window Window::create_pointwise(int rank) {
  const std::vector<int64_t> ones(rank, 1);
  return {ones, ones, ones, Shape(rank), Shape(rank)};
}

Shape Window::compute_output_extents(Value x) const {
  Shape outputs;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const SymInt start_of_pad = x.extent(axis + 2) + pads_before[axis];
    const SymInt max_start = start_of_pad + pads_after[axis] - get_dilated_extent(axis);
    const int64_t stride = strides[axis];
    const std::string message =
        fmt::format("the dilated kernel size {} exceeds the padded extent of axis {} of {}",
                    to_string(get_dilated_extent(axis)), axis + 2, to_string(x.type()));
    SymInt last = ceil_mode ? min(ceil_div(max_start, stride), floor_div(start_of_pad - 1, stride))
                            : floor_div(max_start, stride);
    // Where every nonempty input holds a window, the simpler formula is exact.
    const SymInt excess = x.extent(axis + 2) - max_start - 1;
    if (!allow_small_input || is_provably_nonnegative(-excess)) {
      require_nonnegative(x.graph(), last, message);
    } else {
      if (!ceil_mode) {
        const bool is_never_empty = is_provably_less(excess, stride);
        last =
            floor_div(max(max_start, is_never_empty ? 0 : min(max_start + stride - 1, 0)), stride);
      }
      require_nonnegative(x.graph(), min(last + 1, x.extent(axis + 2) - 1), message);
    }
    outputs.push_back(last + 1);
  }
  return outputs;
}

void Window::validate_input(Value x) const {
  require_rank_at_least(x, 3, "the input");
  const size_t rank = x.rank() - 2;
  if (extents.size() != rank || strides.size() != rank || dilations.size() != rank ||
      pads_before.size() != rank || pads_after.size() != rank) {
    throw_invalid_input(
        "the kernel shape, strides, dilations and pads must each have entries for the {} spatial "
        "axes of {}",
        rank, to_string(x.type()));
  }
  for (const int64_t step : concatenate(extents, strides, dilations)) {
    if (step < 1)
      throw_invalid_input("kernel sizes, strides and dilations must be positive, got {}", step);
  }
  for (const SymInt& amount : concatenate(pads_before, pads_after)) {
    require_nonnegative(x.graph(), amount, "pads must not be negative, got " + to_string(amount));
  }
}

void Window::set_same_padding(Value x, bool is_same_upper) {
  validate_input(x);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const SymInt& extent = x.extent(axis + 2);
    const SymInt last_start = (ceil_div(extent, strides[axis]) - 1) * strides[axis];
    const SymInt total = max(last_start + get_dilated_extent(axis) - extent, 0);
    pads_before[axis] = is_same_upper ? floor_div(total, 2) : ceil_div(total, 2);
    pads_after[axis] = total - pads_before[axis];
  }
}

Value convolution(Value x, Value weights, Value bias, const Window& window, int64_t groups) {
  window.validate_input(x);
  const std::string message = fmt::format("cannot convolve {} with weights {} in {} group(s)",
                                          to_string(x.type()), to_string(weights.type()), groups);
  if (weights.dtype() != x.dtype() || x.dtype().is_bool() || groups < 1 ||
      weights.rank() != x.rank() ||
      subrange(weights.shape(), 2) != Shape(window.extents.begin(), window.extents.end())) {
    throw InvalidInput(message);
  }
  Graph& graph = x.graph();
  Shape input_shape = x.shape();
  input_shape[1] = weights.extent(1) * groups;
  require_equal(
      graph, x.extent(1), input_shape[1],
      fmt::format("{}: the input must have {} channels", message, to_string(input_shape[1])));
  graph.add_shape_assert(floor_mod(weights.extent(0), groups), message);

  const Shape shape =
      concatenate(Shape{x.extent(0), weights.extent(0)}, window.compute_output_extents(x));
  const Value padded = pad_spatial_axes(assume_shape(x, input_shape), window.pads_before,
                                        window.pads_after, Scalar::from_integer(x.dtype(), 0));
  const Value result = graph.add(ir::Convolution{window.strides, window.dilations, groups},
                                 {padded, weights}, {x.dtype(), shape});
  return bias ? result + broadcast_to(align_to_axis(bias, 1, x.rank()), shape) : result;
}

Value max_pool(Value x, const Window& window) {
  window.validate_input(x);
  return reduce_windows(ScalarOp::kMax, x, window, window.compute_output_extents(x));
}

Value max_pool_indices(Value x, const Window& window, bool column_major) {
  Graph& graph = x.graph();
  const Value max_value = max_pool(x, window);
  const Shape outputs = subrange(max_value.shape(), 2);
  const Value values = extract_windows(ScalarOp::kMax, x, window, outputs);
  Value is_largest = equal(values, unsqueeze(max_value, iota_vector(x.rank(), values.rank())));
  if (x.dtype().is_float()) is_largest = is_largest | is_nan(values);
  const Value flat_indices =
      iota(graph, x.shape(), [&](const Index& i) { return ravel_index(i, x.shape()); });
  const Value sentinel = create_scalar(graph, Scalar::highest(ir::kInt64));
  const Value first = reduce_taps(
      ScalarOp::kMin,
      where(is_largest, extract_windows(ScalarOp::kMin, flat_indices, window, outputs), sentinel));
  if (!column_major) return first;

  Axes order = iota_vector(0, x.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value renumbered = iota(graph, {get_element_count(x.shape())}, [&](const Index& i) {
    return ravel_index(select_indices(unravel_index(i[0], x.shape()), order),
                       select_indices(x.shape(), order));
  });
  return take(renumbered, first, 0);
}

Value sum_pool(Value x, const Window& window) {
  window.validate_input(x);
  return reduce_windows(ScalarOp::kAdd, x, window, window.compute_output_extents(x));
}

Value average_pool(Value x, const Window& window, bool count_include_pad) {
  const Value total = sum_pool(x, window);
  const Shape no_pads(window.extents.size());
  const bool has_full_windows =
      !window.ceil_mode && !may_exceed_input(x, window) &&
      (count_include_pad || (window.pads_before == no_pads && window.pads_after == no_pads));
  if (has_full_windows) {
    return total / get_element_count(Shape(window.extents.begin(), window.extents.end())).value();
  }
  // Sum-pooling a tensor of ones counts the valid elements of each window.
  Window counted = window;
  Shape covered = concatenate(Shape{1, 1}, subrange(x.shape(), 2));
  for (size_t axis = 0; count_include_pad && axis < no_pads.size(); ++axis) {
    covered[axis + 2] += std::exchange(counted.pads_before[axis], 0) + window.pads_after[axis];
  }
  const Value ones = broadcast_to(create_scalar_like(x, 1), covered);
  return total / reduce_windows(ScalarOp::kAdd, ones, counted, subrange(total.shape(), 2));
}

Value local_response_norm(Value x, int64_t size, double alpha, double beta, double bias) {
  require_rank_at_least(x, 2, "the input");
  // The channels become the first spatial axis of a pool.
  Window window = Window::create_pointwise(x.rank() - 1);
  window.extents[0] = size;
  window.pads_before[0] = floor_div(SymInt(size) - 1, 2);
  window.pads_after[0] = size / 2;
  const Value square_sum = squeeze(sum_pool(unsqueeze(x * x, {1}), window), {1});
  const Value base = square_sum * (alpha / size) + bias;
  return x / power(base, create_scalar_like(x, beta));
}

}  // namespace tensmith::ops
