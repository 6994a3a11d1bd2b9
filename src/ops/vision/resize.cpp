#include "ops/vision/resize.h"

#include <cmath>

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// With this denominator, a float32 scale in [kMinScale, kMaxScale] keeps all or most of its bits.
constexpr int64_t kScaleUnit = int64_t{1} << 40U;
constexpr double kMinScale = 1e-9;
constexpr double kMaxScale = 1e6;

// The small-denominator fraction that rounds to `scale`, if both produce the same extents.
std::optional<std::pair<int64_t, int64_t>> find_simple_fraction(float scale) {
  constexpr int64_t kMaxDenominator = 1024;
  // A float32 product within this relative distance below an integer rounds up to it.
  constexpr double kRoundingTolerance = 0x1p-25;
  for (int64_t denominator = 1; denominator <= kMaxDenominator; ++denominator) {
    const auto divisor = static_cast<double>(denominator);
    const double numerator = std::round(scale * divisor);
    const double fraction = numerator / divisor;
    if (static_cast<float>(fraction) == scale && scale >= fraction * (1 - kRoundingTolerance)) {
      return std::pair(static_cast<int64_t>(numerator), denominator);
    }
  }
  return std::nullopt;
}

SymInt compute_scaled_extent(Value x, int axis, Value scale) {
  const Value product = cast_size(x.graph(), x.extent(axis), ir::kFloat32) * scale;
  return require_size(x.graph(), read_integer(cast(product, ir::kInt64)),
                      "scales must not be negative");
}

class AxisResizer {
 public:
  AxisResizer(Value x, const ResizedAxis& target, const ResizeOptions& options)
      : graph_(x.graph()),
        x_(x),
        target_(target),
        options_(options),
        source_extent_(x.extent(target.axis)),
        // The nearest index depends on rounding, and the frameworks compute it in float32.
        dtype_(options.mode == Interpolation::kNearest ? ir::kFloat32 : ir::kFloat64) {}

  Value resize_axis() const {
    const SymInt factor = get_integer_scale();
    if (factor == 1 && !target_.crop_start && options_.alignment != Alignment::kTfHalfPixel)
      return x_;
    if (factor != 0 && is_element_repetition()) return repeat_elements(factor);
    require_nonnegative(graph_, source_extent_ - min(target_.extent, 1),
                        fmt::format("cannot resize the empty axis {} of {} to a positive extent",
                                    target_.axis, to_string(x_.type())));
    const Value coordinate = compute_coordinates();
    const Value result =
        options_.mode == Interpolation::kNearest
            ? take(x_, clamp_to_index(round_coordinates(coordinate), source_extent_), target_.axis)
            : apply_filter(coordinate);
    if (!target_.crop_start) return result;
    const Value is_outside = (coordinate < 0) | (coordinate > to_coordinate(source_extent_ - 1));
    return where(align_to_axis(is_outside, target_.axis, x_.rank()), options_.extrapolation,
                 result);
  }

 private:
  Value to_coordinate(const SymInt& size) const { return cast_size(graph_, size, dtype_); }
  Value compute_scale() const {
    return to_coordinate(target_.scale_numerator) / to_coordinate(target_.scale_denominator);
  }

  // The scale if it is a constant integer, and otherwise zero.
  SymInt get_integer_scale() const {
    const SymInt factor = floor_div(target_.scale_numerator, target_.scale_denominator);
    const bool is_integer = factor.is_constant() &&
                            factor * target_.scale_denominator == target_.scale_numerator &&
                            factor * source_extent_ == target_.extent;
    return is_integer ? factor : 0;
  }

  bool is_element_repetition() const {
    using enum NearestRounding;
    if (options_.mode != Interpolation::kNearest) return false;
    if (options_.alignment == Alignment::kAsymmetric ||
        options_.alignment == Alignment::kTfHalfPixel) {
      return options_.rounding == kDown || options_.rounding == kDownUnlessDownsampling;
    }
    return options_.alignment != Alignment::kAlignCorners &&
           options_.alignment != Alignment::kCrop &&
           (options_.rounding == kHalfDown || options_.rounding == kHalfUp);
  }

  Value repeat_elements(const SymInt& factor) const {
    Shape shape = x_.shape();
    shape[target_.axis] = target_.extent;
    return view(x_, shape, [&](Index i) {
      i[target_.axis] = floor_div(i[target_.axis], factor);
      return i;
    });
  }

  Value compute_coordinates() const {
    const Value i = cast(iota_along_axis(graph_, {target_.extent}, 0), dtype_);
    const Value last = to_coordinate(source_extent_ - 1);
    const Value steps = to_coordinate(max(target_.extent - 1, 1));
    const Value is_single = equal(to_coordinate(target_.extent), 1);
    const Value half_pixel = (i + 0.5) / compute_scale() - 0.5;
    switch (options_.alignment) {
      case Alignment::kHalfPixel: return half_pixel;
      case Alignment::kHalfPixelSymmetric:
        return (i - to_coordinate(target_.extent - 1) / 2) / compute_scale() + last / 2;
      case Alignment::kPytorchHalfPixel: return where(is_single, 0, half_pixel);
      case Alignment::kAlignCorners: return i * last / steps;
      case Alignment::kAsymmetric: return i / compute_scale();
      case Alignment::kTfHalfPixel: return (i + 0.5) / compute_scale();
      case Alignment::kCrop: break;
    }
    const Value start = target_.crop_start ? cast(target_.crop_start, dtype_) : to_coordinate(0);
    const Value end = target_.crop_end ? cast(target_.crop_end, dtype_) : to_coordinate(1);
    // The last coordinate equals `end` exactly, since that may be the edge of the input.
    const Value inner = start * last + i * (end - start) * last / steps;
    return where(is_single, (start + end) / 2 * last, where(equal(i, steps), end * last, inner));
  }

  Value round_coordinates(Value coordinate) const {
    using enum NearestRounding;
    const Value down = apply_op(ScalarOp::kFloor, {coordinate});
    const Value up = apply_op(ScalarOp::kCeil, {coordinate});
    switch (options_.rounding) {
      case kHalfDown: return where(coordinate - down > 0.5, up, down);
      case kHalfUp: return where(coordinate - down < 0.5, down, up);
      case kDown: return down;
      case kUp: return up;
      case kDownUnlessDownsampling: break;
    }
    return where(compute_scale() < 1, up, down);
  }

  // The tables of elements and of weights are [tap, output element].
  Value apply_filter(Value coordinate) const {
    SymInt radius = get_filter_radius(options_.mode);
    if (options_.antialias) {
      radius = max(radius,
                   ceil_div(radius * target_.scale_denominator, max(target_.scale_numerator, 1)));
    }
    const Value offsets =
        iota(graph_, {2 * radius, 1}, [&](const Index& i) { return i[0] + 1 - radius; });
    const Value elements = apply_op(ScalarOp::kFloor, {coordinate}) + cast(offsets, dtype_);
    const Value distance = options_.antialias
                               ? (elements - coordinate) * minimum(compute_scale(), 1)
                               : elements - coordinate;
    Value weights = compute_filter_weight(options_.mode, distance, options_.cubic_coefficient);
    if (options_.exclude_outside) {
      weights = where((elements >= 0) & (elements < to_coordinate(source_extent_)), weights, 0);
    }
    if (options_.antialias || options_.exclude_outside) {
      const Value total = sum(weights, {0});
      weights = weights / where(equal(total, 0), 1, total);
    }
    const Value indices = clamp_to_index(elements, source_extent_);
    if (options_.is_fixed_point) return sum_taps_in_fixed_point(indices, weights);
    return sum_taps(indices, cast(weights, x_.dtype()));
  }

  // In the type of `weights`.
  Value sum_taps(Value indices, Value weights) const {
    const int axis = target_.axis;
    const Value terms = cast(take(x_, indices, axis), weights.dtype()) *
                        unsqueeze(weights, iota_vector(2, x_.rank() - axis + 1));
    return squeeze(sum(terms, {axis}), {axis});
  }

  Value sum_taps_in_fixed_point(Value indices, Value weights) const {
    constexpr int kMaxFractionBits = 22;
    constexpr double kInt16Limit = 0x1p15;
    if (!options_.exclude_outside) {
      // Taps that are clamped to the same element are rounded as one weight, in the first of them.
      const Value is_same = equal(unsqueeze(indices, {1}), indices);
      const Value taps = iota_along_axis(graph_, {indices.extent(0), 1}, 0);
      const Value is_repeat = reduce(ScalarOp::kMax, is_same & (taps < unsqueeze(taps, {1})), {1});
      weights = squeeze(where(is_repeat, 0, sum(where(is_same, weights, 0), {1})), {1});
    }
    // As many fraction bits as keep the largest weight within int16.
    const Value one = create_sizes(graph_, {1}, {});
    const Value powers =
        apply_binary(ScalarOp::kShiftLeft, one, iota_along_axis(graph_, {kMaxFractionBits}, 0) + 1);
    const Value max_weight = reshape(reduce(ScalarOp::kMax, weights, {0, 1}), {});
    const Value fits = max_weight * cast(powers, dtype_) + 0.5 < kInt16Limit;
    const Value fraction_bits = sum(cast(fits, ir::kInt32), {0});
    const Value unit = apply_binary(ScalarOp::kShiftLeft, 1, fraction_bits);
    const Value scaled = weights * cast(unit, dtype_);
    const Value total =
        sum_taps(indices, cast(where(scaled < 0, scaled - 0.5, scaled + 0.5), ir::kInt32));
    const Value result = apply_binary(ScalarOp::kShiftRight, total + unit / 2, fraction_bits);
    return cast(minimum(maximum(result, 0), Scalar::highest(x_.dtype()).to_double()), x_.dtype());
  }

  Graph& graph_;
  Value x_;
  const ResizedAxis& target_;
  const ResizeOptions& options_;
  SymInt source_extent_;
  DType dtype_;  // Of coordinates.
};

}  // namespace

ResizedAxis create_axis_from_extent(Value x, int axis, const SymInt& extent) {
  require_nonnegative(x.graph(), extent, "sizes must not be negative, got " + to_string(extent));
  return {axis, extent, extent, x.extent(axis)};
}

ResizedAxis create_axis_from_scale(Value x, int axis, float scale) {
  if (!(scale >= kMinScale && scale <= kMaxScale)) {
    throw_invalid_input("scales must be in [{}, {}], got {}", kMinScale, kMaxScale, scale);
  }
  const SymInt& from = x.extent(axis);
  const auto fraction = find_simple_fraction(scale);
  SymInt extent;
  if (from.is_constant() && scale != std::floor(scale)) {
    extent = Scalar::from_double(ir::kInt64, static_cast<float>(from.value()) * scale).to_integer();
  } else if (fraction) {
    extent = floor_div(from * fraction->first, fraction->second);
  } else {
    extent = compute_scaled_extent(
        x, axis, create_scalar(x.graph(), Scalar::from_double(ir::kFloat32, scale)));
  }
  const auto [numerator, denominator] =
      fraction.value_or(std::pair(static_cast<int64_t>(scale * kScaleUnit), kScaleUnit));
  return {axis, extent, numerator, denominator};
}

ResizedAxis create_axis_from_scale(Value x, int axis, Value scale) {
  scale = cast(scale, ir::kFloat32);
  const Value is_valid = (scale >= kMinScale) & (scale <= kMaxScale);
  const SymInt numerator = require_size(
      x.graph(), read_integer(cast(where(is_valid, scale * kScaleUnit, -1), ir::kInt64)),
      fmt::format("scales must be in [{}, {}]", kMinScale, kMaxScale));
  return {axis, compute_scaled_extent(x, axis, where(is_valid, scale, 0)), numerator, kScaleUnit};
}

void keep_aspect_ratio(Value x, std::vector<ResizedAxis>& axes, bool use_min_scale) {
  if (axes.empty()) return;
  SymInt numerator = axes[0].scale_numerator;
  SymInt denominator = axes[0].scale_denominator;
  for (const ResizedAxis& next : subrange(axes, 1)) {
    const SymInt current = numerator * next.scale_denominator;
    const SymInt candidate = next.scale_numerator * denominator;
    numerator = use_min_scale ? min(current, candidate) : max(current, candidate);
    denominator *= next.scale_denominator;
  }
  for (ResizedAxis& target : axes) {
    target.extent = floor_div(2 * numerator * x.extent(target.axis) + denominator, 2 * denominator);
    target.scale_numerator = numerator;
    target.scale_denominator = denominator;
  }
}

Value resize(Value x, std::vector<ResizedAxis> axes, const ResizeOptions& options) {
  // Downsample first and upsample last. The inner axes, whose cost per element is highest, are
  // resized in between, where the tensor is smallest.
  std::ranges::sort(axes, {}, [&](const ResizedAxis& target) {
    if (options.is_fixed_point) return std::pair(false, -target.axis);
    const bool is_upsampling = get_size_hint(target.extent) > get_size_hint(x.extent(target.axis));
    return std::pair(is_upsampling, is_upsampling ? -target.axis : target.axis);
  });
  const bool needs_float = options.mode != Interpolation::kNearest && !options.is_fixed_point;
  Value result = needs_float ? promote_to_float(x) : x;
  for (const ResizedAxis& target : axes)
    result = AxisResizer(result, target, options).resize_axis();
  return needs_float ? cast_from_float(result, x.dtype()) : result;
}

}  // namespace tensmith::ops
