// ATen's operators behind torch.nn.functional.interpolate.
#include <cmath>

#include "frontends/aten/converter.h"
#include "ops/core/indexing.h"
#include "ops/vision/resize.h"

namespace tensmith::aten {
namespace {

// The ".vec" overloads take either sizes or scales. The others take sizes, and optionally the
// scales that the sizes were computed from.
std::optional<double> find_scale(Context node, int axis) {
  constexpr const char* kScaleNames[] = {"scales_d", "scales_h", "scales_w"};
  if (node.has_argument("scale_factors")) return node.get_floats("scale_factors").at(axis - 2);
  const int rank = node.get_tensor().rank();
  const char* name = rank == 3 ? "scales" : kScaleNames[axis + 3 - rank];
  if (node.has_argument(name) && node.get_float(name) > 0) return node.get_float(name);
  return std::nullopt;
}

std::vector<ResizedAxis> get_resized_axes(Context node, Value x) {
  const Shape extents = node.get_shape("output_size");
  return map(iota_vector(2, x.rank()), [&](int axis) {
    const std::optional<double> scale = find_scale(node, axis);
    if (!scale) return create_axis_from_extent(x, axis, extents.at(axis - 2));
    ResizedAxis target = create_axis_from_scale(x, axis, static_cast<float>(*scale));
    // PyTorch multiplies in float64, and so may round the other way.
    if (!extents.empty()) {
      target.extent = extents.at(axis - 2);
    } else if (x.extent(axis).is_constant()) {
      target.extent = static_cast<int64_t>(static_cast<double>(x.extent(axis).value()) * *scale);
    } else if (static_cast<float>(*scale) != *scale) {
      const Value product = cast_size(node.graph(), x.extent(axis), ir::kFloat64) * *scale;
      target.extent = require_size(node.graph(), read_integer(cast(product, ir::kInt64)),
                                   "scale_factors must not be negative");
    }
    return target;
  });
}

// Whether the scale is exactly the ratio of the output's extent to `input_extent`.
bool has_exact_scale(const ResizedAxis& target, const SymInt& input_extent) {
  return target.extent * target.scale_denominator == input_extent * target.scale_numerator;
}

// Whether each element is repeated: the scale is an integer, and PyTorch's float32 reciprocal of
// it is too close to move an index down.
bool is_repetition(const ResizedAxis& target, const SymInt& input_extent) {
  constexpr double kMaxReciprocalError = 0x1p-25;
  const SymInt factor = floor_div(target.scale_numerator, target.scale_denominator);
  if (!factor.is_constant() || factor * input_extent != target.extent) return false;
  const auto scale = static_cast<double>(factor.value());
  return has_exact_scale(target, input_extent) &&
         static_cast<float>(1 / scale) * scale >= 1 - kMaxReciprocalError;
}

// PyTorch has two CPU kernels for mode="nearest". The one for channels-last tensors and for small
// images ignores the scale on an axis whose extent stays the same or doubles.
Value uses_vectorized_kernel(Context node, const std::vector<ResizedAxis>& targets) {
  constexpr int kMinChannelCount = 4;
  constexpr int kMaxHeightPlusWidth = 128;
  Graph& graph = node.graph();
  const SymInt channel_count = node.get_bool("is_channels_last") ? node.get_tensor().extent(1) : 0;
  const Value has_many_channels = create_sizes(graph, {channel_count}, {}) >= kMinChannelCount;
  if (targets.size() != 2) return has_many_channels;
  return has_many_channels |
         (create_sizes(graph, {targets[0].extent + targets[1].extent}, {}) <= kMaxHeightPlusWidth);
}

// Which element is nearest depends on rounding, so this follows PyTorch's float32 formula.
Value convert_upsample_nearest(Context node, bool is_exact) {
  Value x = node.get_tensor();
  Graph& graph = node.graph();
  const std::vector<ResizedAxis> targets = get_resized_axes(node, x);
  for (const ResizedAxis& target : targets) {
    const SymInt input_extent = x.extent(target.axis);
    if (is_repetition(target, input_extent)) {
      x = resize(x, {target},
                 {.alignment = Alignment::kAsymmetric, .rounding = NearestRounding::kDown});
      continue;
    }
    Value step = cast_size(graph, input_extent, ir::kFloat32) /
                 cast_size(graph, target.extent, ir::kFloat32);
    if (const std::optional<double> scale = find_scale(node, target.axis)) {
      const Value ignores_scale =
          uses_vectorized_kernel(node, targets) & (equal(step, 1) | equal(step, 0.5));
      step =
          is_exact ? create_scalar_like(step, 1 / *scale) : where(ignores_scale, step, 1 / *scale);
    }
    const Value indices = cast(iota_along_axis(graph, {target.extent}, 0), ir::kFloat32);
    const Value coordinates = (is_exact ? indices + 0.5 : indices) * step;
    x = take(x, clamp_to_index(apply_op(ScalarOp::kFloor, {coordinates}), input_extent),
             target.axis);
  }
  return x;
}

// Makes the scale 1 if the axis keeps its extent.
void reset_scale_if_unchanged(ResizedAxis& target, const SymInt& input_extent) {
  if (has_exact_scale(target, input_extent)) return;
  const SymInt difference = target.extent - input_extent;
  const SymInt is_unchanged = 1 - min(max(difference, -difference), 1);
  target.scale_numerator += is_unchanged * (target.scale_denominator - target.scale_numerator);
}

Converter create_filter_converter(Interpolation mode, bool antialias) {
  return [=](Context node) {
    constexpr double kPillowCubicCoefficient = -0.5;
    const bool align_corners = node.get_bool("align_corners");
    if (align_corners && antialias)
      throw_unsupported("antialias with align_corners is not supported");
    const Value x = node.get_operand();
    const bool is_fixed_point = x.dtype() == ir::kUInt8 && x.rank() == 4;
    std::vector<ResizedAxis> targets = get_resized_axes(node, x);
    // Only PyTorch's floating-point bicubic kernel resamples an axis that keeps its extent.
    if (mode != Interpolation::kCubic || antialias || is_fixed_point) {
      for (ResizedAxis& target : targets) reset_scale_if_unchanged(target, x.extent(target.axis));
    }
    return resize(
        x, targets,
        {.mode = mode,
         .alignment = align_corners ? Alignment::kAlignCorners : Alignment::kHalfPixel,
         .cubic_coefficient = antialias ? kPillowCubicCoefficient : kDefaultCubicCoefficient,
         .antialias = antialias,
         .exclude_outside = antialias,
         .is_fixed_point = is_fixed_point});
  };
}

}  // namespace

void add_upsample_converters(ConverterTable& table) {
  using enum Interpolation;
  auto add_overloads = [&](std::string_view name, const Converter& converter) {
    table.add_converter(fmt::format("{0} {0}.vec", name), converter);
  };
  for (const int rank : {1, 2, 3}) {
    add_overloads(fmt::format("upsample_nearest{}d", rank),
                  [](Context n) { return convert_upsample_nearest(n, false); });
    add_overloads(fmt::format("_upsample_nearest_exact{}d", rank),
                  [](Context n) { return convert_upsample_nearest(n, true); });
  }
  for (const char* name : {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"}) {
    add_overloads(name, create_filter_converter(kLinear, false));
  }
  add_overloads("upsample_bicubic2d", create_filter_converter(kCubic, false));
  add_overloads("_upsample_bilinear2d_aa", create_filter_converter(kLinear, true));
  add_overloads("_upsample_bicubic2d_aa", create_filter_converter(kCubic, true));
}

}  // namespace tensmith::aten
