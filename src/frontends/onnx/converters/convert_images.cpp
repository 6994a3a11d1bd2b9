// ONNX's operators that resize, sample and crop images.
#include "frontends/onnx/converters/attributes.h"
#include "ops/vision/resize.h"
#include "ops/vision/roi.h"
#include "ops/vision/sampling.h"

namespace tensmith::onnx {
namespace {

using enum Interpolation;

// The normalized `axes` attribute, unsorted, or all axes if it is absent.
Axes get_axes(Context node) {
  const int rank = node.get_input(0).rank();
  if (!node.has_attribute("axes")) return iota_vector(0, rank);
  const auto& axes = node.get_attribute<Integers>("axes");
  normalize_axes(axes, rank);
  return map(axes, [&](int64_t axis) { return normalize_axis(axis, rank); });
}

// In older opsets, an omitted input is passed as an empty tensor.
bool has_nonempty_input(Context node, size_t input_index) {
  const Value input = node.get_optional_input(input_index);
  return input && get_element_count(input.shape()) != 0;
}

Value extract_element(Value vector, int index, size_t count) {
  return squeeze(narrow(reshape(vector, {static_cast<int64_t>(count)}), 0, index, 1), {0});
}

template <typename Entries, typename Function>
auto map_axes(const Axes& axes, const Entries& entries, Function function) {
  if (entries.size() != axes.size()) {
    throw_invalid_input("scales or sizes must have {} elements, one for each axis, got {}",
                        axes.size(), entries.size());
  }
  return map(iota_vector(0, axes.size()), [&](int i) { return function(axes[i], entries[i]); });
}

std::vector<ResizedAxis> get_axes_from_scales(Context node, size_t input_index) {
  const Value x = node.get_input(0);
  const Axes axes = get_axes(node);
  auto create_resized_axis = [&](int axis, double scale) {
    return create_axis_from_scale(x, axis, static_cast<float>(scale));
  };
  if (node.has_attribute("scales")) {
    return map_axes(axes, node.get_attribute<std::vector<float>>("scales"), create_resized_axis);
  }
  if (const auto scales = node.try_get_floats(input_index))
    return map_axes(axes, *scales, create_resized_axis);
  return map(iota_vector(0, axes.size()), [&](int i) {
    return create_axis_from_scale(x, axes[i],
                                  extract_element(node.get_input(input_index), i, axes.size()));
  });
}

std::vector<ResizedAxis> get_axes_from_sizes(Context node) {
  const Value x = node.get_input(0);
  auto axes = map_axes(get_axes(node), node.get_sizes(3), [&](int axis, const SymInt& extent) {
    return create_axis_from_extent(x, axis, extent);
  });
  const auto use_min_scale = get_enum_attribute<std::optional<bool>>(
      node, "keep_aspect_ratio_policy",
      {{"stretch", std::nullopt}, {"not_larger", true}, {"not_smaller", false}});
  if (use_min_scale) keep_aspect_ratio(x, axes, *use_min_scale);
  return axes;
}

void apply_roi(Context node, std::vector<ResizedAxis>& axes) {
  if (!has_nonempty_input(node, 1)) return;
  const int count = static_cast<int>(axes.size());
  const auto constant_roi = node.try_get_floats(1);
  for (int i = 0; i < count; ++i) {
    const Value start = extract_element(node.get_input(1), i, 2 * axes.size());
    if (constant_roi && (*constant_roi)[i] == 0 && (*constant_roi)[count + i] == 1) continue;
    axes[i].crop_start = start;
    axes[i].crop_end = extract_element(node.get_input(1), count + i, 2 * axes.size());
  }
}

Interpolation get_resize_mode(Context node) {
  return get_enum_attribute<Interpolation>(
      node, "mode",
      {{"nearest", kNearest}, {"linear", kLinear}, {"bilinear", kLinear}, {"cubic", kCubic}});
}

// Also Resize in opset 10.
Value convert_upsample(Context node) {
  return resize(node.get_input(0), get_axes_from_scales(node, 1),
                {.mode = get_resize_mode(node),
                 .alignment = Alignment::kAsymmetric,
                 .rounding = NearestRounding::kDownUnlessDownsampling});
}

Value convert_resize(Context node) {
  using enum Alignment;
  using enum NearestRounding;
  if (node.opset() < 11) return convert_upsample(node);
  const ResizeOptions options{
      .mode = get_resize_mode(node),
      .alignment = get_enum_attribute<Alignment>(node, "coordinate_transformation_mode",
                                                 {{"half_pixel", kHalfPixel},
                                                  {"half_pixel_symmetric", kHalfPixelSymmetric},
                                                  {"pytorch_half_pixel", kPytorchHalfPixel},
                                                  {"align_corners", kAlignCorners},
                                                  {"asymmetric", kAsymmetric},
                                                  {"tf_half_pixel_for_nn", kTfHalfPixel},
                                                  {"tf_crop_and_resize", kCrop}}),
      .rounding = get_enum_attribute<NearestRounding>(node, "nearest_mode",
                                                      {{"round_prefer_floor", kHalfDown},
                                                       {"round_prefer_ceil", kHalfUp},
                                                       {"floor", kDown},
                                                       {"ceil", kUp}}),
      .cubic_coefficient = node.get_float("cubic_coeff_a", kDefaultCubicCoefficient),
      .antialias = node.get_bool("antialias", false),
      .exclude_outside = node.get_bool("exclude_outside", false),
      .extrapolation = node.get_float("extrapolation_value", 0)};
  if (has_nonempty_input(node, 2) == has_nonempty_input(node, 3)) {
    throw_invalid_input("exactly one of scales and sizes must be specified, got {}",
                        has_nonempty_input(node, 2) ? "both" : "neither");
  }
  auto axes =
      has_nonempty_input(node, 2) ? get_axes_from_scales(node, 2) : get_axes_from_sizes(node);
  if (options.alignment == kCrop) apply_roi(node, axes);
  return resize(node.get_input(0), std::move(axes), options);
}

Value convert_grid_sample(Context node) {
  const auto mode = get_enum_attribute<Interpolation>(node, "mode",
                                                      {{"linear", kLinear},
                                                       {"bilinear", kLinear},
                                                       {"nearest", kNearest},
                                                       {"cubic", kCubic},
                                                       {"bicubic", kCubic}});
  const auto padding_mode =
      get_enum_attribute<BorderMode>(node, "padding_mode",
                                     {{"zeros", BorderMode::kZeros},
                                      {"border", BorderMode::kEdge},
                                      {"reflection", BorderMode::kReflection}});
  return grid_sample(node.get_input(0), node.get_input(1), mode, padding_mode,
                     node.get_bool("align_corners", false));
}

Value convert_affine_grid(Context node) {
  const Shape shape = node.get_sizes(1);
  if (shape.size() < 3)
    throw_invalid_input("size must have at least 3 elements, got {}", to_string(shape));
  const Value grid =
      affine_grid(node.get_input(0), validate_shape(node.graph(), subrange(shape, 2)),
                  node.get_bool("align_corners", false));
  require_equal(node.graph(), shape[0], grid.extent(0),
                fmt::format("size[0] must equal the batch size of theta, {}, got {}",
                            to_string(grid.extent(0)), to_string(shape[0])));
  return grid;
}

Value convert_roi_align(Context node) {
  const bool half_pixel =
      node.opset() >= 16 &&
      get_enum_attribute<bool>(node, "coordinate_transformation_mode",
                               {{"half_pixel", true}, {"output_half_pixel", false}});
  return roi_align(
      node.get_input(0), {node.get_input(1), node.get_input(2), node.get_float("spatial_scale", 1)},
      {node.get_int("output_height", 1), node.get_int("output_width", 1)},
      {.sampling_ratio = node.get_int("sampling_ratio", 0),
       .half_pixel = half_pixel,
       .use_max = get_enum_attribute<bool>(node, "mode", {{"avg", false}, {"max", true}})});
}

Value convert_max_roi_pool(Context node) {
  const Value rois = node.get_input(1);
  if (rois.rank() != 2)
    throw_invalid_input("rois must have rank 2, got {}", to_string(rois.type()));
  const Values columns = split(rois, 1, {1, 4});
  const auto& bins = node.get_attribute<Integers>("pooled_shape");
  return roi_max_pool(node.get_input(0),
                      {columns[1], squeeze(columns[0], {1}), node.get_float("spatial_scale", 1)},
                      Shape(bins.begin(), bins.end()));
}

Value convert_center_crop_pad(Context node) {
  const Value x = node.get_input(0);
  const Axes axes = get_axes(node);
  const Shape extents = validate_shape(node.graph(), node.get_sizes(1));
  if (extents.size() != axes.size()) {
    throw_invalid_input("shape must have {} elements, one for each axis, got {}", axes.size(),
                        to_string(extents));
  }
  Shape pads_before(x.rank());
  Shape pads_after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const SymInt total_padding = extents[i] - x.extent(axes[i]);
    pads_before[axes[i]] =
        floor_div(max(total_padding, 0), 2) - floor_div(max(-total_padding, 0), 2);
    pads_after[axes[i]] = total_padding - pads_before[axes[i]];
  }
  return pad(x, pads_before, pads_after, create_scalar_like(x, 0));
}

}  // namespace

void add_image_converters(ConverterTable& table) {
  table["AffineGrid"] = convert_affine_grid;
  table["CenterCropPad"] = convert_center_crop_pad;
  table["GridSample"] = convert_grid_sample;
  table["MaxRoiPool"] = convert_max_roi_pool;
  table["Resize"] = convert_resize;
  table["RoiAlign"] = convert_roi_align;
  table["Upsample"] = convert_upsample;
}

}  // namespace tensmith::onnx
