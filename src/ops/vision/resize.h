// Resampling a tensor onto a finer or coarser regular grid, one axis at a time.
#pragma once

#include "ops/core/interpolation.h"

namespace tensmith::ops {

// The mapping from output index i to an input coordinate.
enum class Alignment {
  kHalfPixel,           // (i + 0.5) / scale - 0.5
  kHalfPixelSymmetric,  // kHalfPixel, centered if the output extent was rounded down.
  kPytorchHalfPixel,    // kHalfPixel, but 0 if the output extent is 1.
  kAlignCorners,        // i * (input_extent - 1) / (extent - 1)
  kAsymmetric,          // i / scale
  kTfHalfPixel,         // (i + 0.5) / scale
  kCrop,                // kAlignCorners within [crop_start, crop_end].
};

enum class NearestRounding { kHalfDown, kHalfUp, kDown, kUp, kDownUnlessDownsampling };

struct ResizeOptions {
  Interpolation mode = Interpolation::kNearest;
  Alignment alignment = Alignment::kHalfPixel;
  NearestRounding rounding = NearestRounding::kHalfDown;
  double cubic_coefficient = kDefaultCubicCoefficient;
  // Widens the filter when downsampling, so that every input element contributes.
  bool antialias = false;
  // Out-of-range taps have weight 0. Otherwise they are clamped to the edge.
  bool exclude_outside = false;
  // The value of crop coordinates outside the input.
  double extrapolation = 0;
  // For uint8 images, as in Pillow: int16 weights, and rounding after each axis from the last.
  bool is_fixed_point = false;
};

struct ResizedAxis {
  int axis;
  SymInt extent;
  // The scale is stored separately, since `extent` may have been rounded.
  SymInt scale_numerator;
  SymInt scale_denominator;
  // For Alignment::kCrop: scalars, with 0 for the first element and 1 for the last. If they
  // are empty, the crop is the whole axis.
  Value crop_start;
  Value crop_end;
};

ResizedAxis create_axis_from_extent(Value x, int axis, const SymInt& extent);
// The extent is the float32 product rounded down, so that 10 elements scaled by 0.7 become 7.
ResizedAxis create_axis_from_scale(Value x, int axis, float scale);
// The same for a scalar that is only known at run time.
ResizedAxis create_axis_from_scale(Value x, int axis, Value scale);
// Sets the scale of all `axes` to the minimum (or maximum) of their scales.
void keep_aspect_ratio(Value x, std::vector<ResizedAxis>& axes, bool use_min_scale);

Value resize(Value x, std::vector<ResizedAxis> axes, const ResizeOptions& options);

}  // namespace tensmith::ops
