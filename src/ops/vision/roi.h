// Region-of-interest (RoI) pooling of images [n, c, height, width] into a fixed number of bins.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

struct Rois {
  Value corners;         // [box, 4]: left, top, right, bottom.
  Value batch_indices;   // [box]: the batch index of each RoI.
  double spatial_scale;  // Converts `corners` to input pixels.
};

struct RoiAlignOptions {
  // Samples per bin and axis. Zero is adaptive: about one sample per input pixel.
  int64_t sampling_ratio = 0;
  // If false, pixel centers have integer coordinates, and an RoI spans at least one pixel.
  bool half_pixel = true;
  // Takes the maximum of the weighted taps instead of the mean of the samples.
  bool use_max = false;
};

// RoIAlign: [box, c, bins...] from bilinear samples.
Value roi_align(Value x, const Rois& rois, const Shape& bins, const RoiAlignOptions& options);
// RoIPool: the maximum of the pixels in each bin, or zero for an empty bin.
Value roi_max_pool(Value x, const Rois& rois, const Shape& bins);

}  // namespace tensmith::ops
