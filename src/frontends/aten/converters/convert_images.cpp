// ATen's convolution, pooling and grid sampling.
#include <array>

#include "frontends/aten/converter.h"
#include "ops/core/reductions.h"
#include "ops/nn/conv_pool.h"
#include "ops/nn/conv_transpose.h"
#include "ops/vision/sampling.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;

Window get_window(Context node, const Integers& extents) {
  const int rank = static_cast<int>(extents.size());
  const Integers strides = node.get_ints("stride", rank);
  Shape pads = node.get_shape("padding");
  if (pads.size() == 1) pads = Shape(rank, pads[0]);
  return {.extents = extents,
          .strides = strides.empty() ? extents : strides,
          .dilations =
              node.has_argument("dilation") ? node.get_ints("dilation", rank) : Integers(rank, 1),
          .pads_before = pads,
          .pads_after = pads,
          .ceil_mode = node.get_bool("ceil_mode")};
}

Value convert_convolution(Context node) {
  const Value x = node.get_operand();
  const Value weights = node.get_operand("weight");
  require_rank_at_least(weights, 3, "the weights");
  const Shape taps = subrange(weights.shape(), 2);
  if (!is_static(taps))
    throw_unsupported("the kernel size must be static, got {}", to_string(taps));
  const Window window = get_window(node, map(taps, [](const SymInt& e) { return e.value(); }));
  const int64_t groups = node.get_int("groups");
  if (!node.get_bool("transposed"))
    return convolution(x, weights, node.get_operand("bias"), window, groups);
  Shape extents = compute_transposed_extents(x, window);
  const Integers output_padding = node.get_ints("output_padding", static_cast<int>(taps.size()));
  for (size_t axis = 0; axis < extents.size(); ++axis) extents[axis] += output_padding.at(axis);
  return conv_transpose(x, weights, node.get_operand("bias"), window, groups, extents);
}

// Pooling accepts unbatched and batched inputs.
Values convert_pool(Context node, int rank,
                    const std::function<Values(Value, const Window&)>& pool) {
  const Axes added = iota_vector(0, rank + 2 - node.get_tensor().rank());
  const Values results = pool(unsqueeze(node.get_operand(), added),
                              get_window(node, node.get_ints("kernel_size", rank)));
  return map(results, [&](Value x) { return squeeze(x, added); });
}

Values convert_avg_pool(Context node, int rank) {
  return convert_pool(node, rank, [&](Value x, const Window& window) {
    return Values{node.has_argument("divisor_override")
                      ? sum_pool(x, window) / node.get_float("divisor_override")
                      : average_pool(x, window, node.get_bool("count_include_pad"))};
  });
}

// Each element's row-major index within the last `rank` axes.
Value get_spatial_indices(Value x, int rank) {
  const int first = x.rank() - rank;
  return iota(x.graph(), x.shape(), [&](const Index& i) {
    return ravel_index(subrange(i, first), subrange(x.shape(), first));
  });
}

Values convert_max_pool(Context node, int rank) {
  return convert_pool(node, rank, [&](Value x, const Window& window) {
    if (!node.is_result_used(1)) return Values{max_pool(x, window)};
    // PyTorch indexes within each channel, and reports the first maximum but the last NaN.
    const Value plane = create_sizes(node.graph(), {get_element_count(subrange(x.shape(), 2))}, {});
    const Value first_maximum = apply_binary(kRem, max_pool_indices(x, window, false), plane);
    const Value last_nan = max_pool(where(is_nan(x), get_spatial_indices(x, rank), -1), window);
    return Values{max_pool(x, window), where(last_nan < 0, first_maximum, last_nan)};
  });
}

// Window i covers [floor(i * input_extent / output_extent), ceil((i + 1) * input_extent /
// output_extent)).
class AdaptiveWindows {
 public:
  AdaptiveWindows(Value x, int axis, const SymInt& output_extent)
      : axis_(axis),
        input_extent_(x.extent(axis)),
        divisor_(max(output_extent, 1)),
        output_extent_(output_extent) {}

  // Adds a last axis of taps. Those past a window's end hold the identity of `op`.
  Value read_windows(Value x, ScalarOp op) const {
    Shape shape = concatenate(x.shape(), Shape{get_max_length()});
    shape[axis_] = output_extent_;
    const Value taps = view(x, shape, [&](Index i) {
      i[axis_] = min(get_start(i[axis_]) + i.back(), input_extent_ - 1);
      i.pop_back();
      return i;
    });
    if (is_uniform()) return taps;
    return where(iota_along_axis(x.graph(), {get_max_length()}, 0) < get_lengths(taps), taps,
                 create_scalar(x.graph(), get_reduction_identity(op, x.dtype())));
  }

  // Broadcasts against `taps`.
  Value get_lengths(Value taps) const {
    if (is_uniform()) return create_sizes(taps.graph(), {get_max_length()}, {});
    const Value lengths = iota(taps.graph(), {output_extent_}, [&](const Index& i) {
      return ceil_div((i[0] + 1) * input_extent_, divisor_) - get_start(i[0]);
    });
    return align_to_axis(lengths, axis_, taps.rank());
  }

 private:
  bool is_uniform() const { return floor_mod(input_extent_, divisor_) == 0; }
  SymInt get_max_length() const {
    return is_uniform() ? floor_div(input_extent_, divisor_)
                        : ceil_div(input_extent_, divisor_) + 1;
  }
  SymInt get_start(const SymInt& i) const {
    return is_uniform() ? i * get_max_length() : floor_div(i * input_extent_, divisor_);
  }

  int axis_;
  SymInt input_extent_;
  SymInt divisor_;
  SymInt output_extent_;
};

Values convert_adaptive_pool(Context node, ScalarOp op) {
  Value x = node.get_operand();
  const Shape extents = node.get_shape("output_size");
  const int first = x.rank() - static_cast<int>(extents.size());
  Axes axes = iota_vector(first, x.rank());
  for (const int axis : axes) {
    require_nonnegative(node.graph(), x.extent(axis) - 1,
                        fmt::format("adaptive pooling: axis {} of {} must not be empty", axis,
                                    to_string(x.type())));
  }
  Value indices = node.is_result_used(1) ? get_spatial_indices(x, x.rank() - first) : Value();
  if (get_element_count(extents) == 1 && !indices) {
    return {op == kAdd ? mean(x, axes) : reduce(op, x, axes)};
  }
  // From the last axis, so that ties resolve in row-major order.
  if (indices) std::ranges::reverse(axes);
  const Axes tap_axis = {x.rank()};
  for (const int axis : axes) {
    const AdaptiveWindows windows(x, axis, extents[axis - first]);
    const Value taps = windows.read_windows(x, op);
    const Value reduced = reduce(op, taps, tap_axis);
    x = squeeze(op == kAdd ? reduced / cast(windows.get_lengths(taps), x.dtype()) : reduced,
                tap_axis);
    if (!indices) continue;
    const Value candidates = windows.read_windows(indices, kMin);
    const Value sentinel = create_scalar(node.graph(), get_reduction_identity(kMin, ir::kInt64));
    const Value first_maximum =
        reduce(kMin, where(equal(taps, reduced), candidates, sentinel), tap_axis);
    const Value last_nan = reduce(kMax, where(is_nan(taps), candidates, -1), tap_axis);
    indices = squeeze(where(last_nan < 0, first_maximum, last_nan), tap_axis);
  }
  return {x, indices};
}

Value convert_grid_sampler(Context node) {
  using enum Interpolation;
  constexpr std::array kModes = {kLinear, kNearest, kCubic};
  constexpr std::array kBorderModes = {BorderMode::kZeros, BorderMode::kEdge,
                                       BorderMode::kReflection};
  const Interpolation mode = kModes.at(node.get_int("interpolation_mode"));
  BorderMode border_mode = kBorderModes.at(node.get_int("padding_mode"));
  if (mode == kNearest && border_mode == BorderMode::kReflection)
    border_mode = BorderMode::kCoordinateReflection;
  return grid_sample(node.get_operand(), node.get_operand("grid"), mode, border_mode,
                     node.get_bool("align_corners"));
}

}  // namespace

void add_image_converters(ConverterTable& table) {
  table.add_converter("convolution", convert_convolution);
  table.add_converter("grid_sampler_2d grid_sampler_3d", convert_grid_sampler);
  for (const int rank : {2, 3}) {
    table.add_converter(fmt::format("avg_pool{}d", rank),
                        [=](Context n) { return convert_avg_pool(n, rank); });
    table.add_converter(fmt::format("max_pool{}d_with_indices", rank),
                        [=](Context n) { return convert_max_pool(n, rank); });
    table.add_converter(fmt::format("_adaptive_avg_pool{}d", rank),
                        [](Context n) { return convert_adaptive_pool(n, kAdd); });
    table.add_converter(fmt::format("adaptive_max_pool{}d", rank),
                        [](Context n) { return convert_adaptive_pool(n, kMax); });
  }
}

}  // namespace tensmith::aten
