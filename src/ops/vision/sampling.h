// Operators that read a channels-first tensor [n, c, spatial...] at computed coordinates.
#pragma once

#include "ops/core/interpolation.h"
#include "ops/nn/conv_pool.h"

namespace tensmith::ops {

// The indices that each point reads along one spatial axis, and their interpolation weights. Both
// broadcast to [image, tap, point...].
struct Taps {
  Value indices;  // Integer-valued floats; out-of-range ones are clamped.
  Value weights;
};

// The two or four elements around each of the `coordinates`, which are [image, 1, point...].
Taps compute_taps(Value coordinates, Interpolation mode);

struct TapSamples {
  Value values;   // [image, c, tap..., point...]
  Value weights;  // Broadcasts against the values.
  Axes tap_axes;
  bool is_channels_last;

  // Reduces the taps of `terms`, which have the shape of the values, to [image, c, point...].
  Value reduce_taps(ScalarOp op, Value terms) const;
  // Taps of weight 0 are ignored, even infinite ones.
  Value compute_weighted_sum() const;
};
// Gathers the Cartesian product of the taps of all spatial axes. `batch_indices` maps each image to
// a batch entry; empty means the identity.
TapSamples gather_taps(Value x, const std::vector<Taps>& axes, Value batch_indices = {});

// The handling of out-of-range coordinates. kReflection reflects the index of each tap, and
// kCoordinateReflection the coordinate before it is rounded; they differ for ties of kNearest.
enum class BorderMode { kZeros, kEdge, kReflection, kCoordinateReflection };

// `grid` is [n, point..., coordinate], with the last spatial axis first. -1 and 1 are the centers
// of the corner elements with `align_corners`, and otherwise their outer edges.
Value grid_sample(Value x, Value grid, Interpolation mode, BorderMode border_mode,
                  bool align_corners);
// Applies the affine matrices `theta`, [n, rank, rank + 1], to a regular grid of `extents`.
Value affine_grid(Value theta, const Shape& extents, bool align_corners);

struct Deformation {
  Value offsets;  // [n, group * tap * spatial axis, output...]
  Value mask;     // [n, group * tap, output...], or empty.
  int64_t groups = 1;
};
// A convolution whose taps are offset, and read by linear interpolation. `bias` may be empty.
Value deformable_convolution(Value x, Value weights, Value bias, const Window& window,
                             int64_t groups, const Deformation& deformation);

}  // namespace tensmith::ops
