// Interpolation filters and conversions shared by resize and grid sampling.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

enum class Interpolation { kNearest, kLinear, kCubic };

inline constexpr double kDefaultCubicCoefficient = -0.75;

// How many elements on each side of a coordinate a linear or cubic filter reads.
inline int get_filter_radius(Interpolation mode) { return mode == Interpolation::kCubic ? 2 : 1; }
// The weight of an element at a signed `distance`: a triangle, or Keys' piecewise cubic.
Value compute_filter_weight(Interpolation mode, Value distance,
                            double cubic_coefficient = kDefaultCubicCoefficient);

// Clamps an integer-valued float to an int64 index in [0, extent). NaN maps to 0.
Value clamp_to_index(Value coordinate, const SymInt& extent);

// A size as a scalar of any type.
Value cast_size(Graph& graph, const SymInt& size, DType dtype);
// `x` in the narrower of float32 and float64 that holds its values.
Value promote_to_float(Value x);
// The inverse of promote_to_float. Integers are rounded and saturate.
Value cast_from_float(Value x, DType dtype);

}  // namespace tensmith::ops
