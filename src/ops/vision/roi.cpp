#include "ops/vision/roi.h"

#include <cmath>

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/vision/sampling.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// The boxes along one spatial axis. Its values broadcast to [box, tap, bin row, bin column].
struct RoiAxis {
  Value start;
  Value end;
  Value bin;  // The index of each bin.
  Value bins;
  Value extent;
};

std::vector<RoiAxis> compute_roi_axes(Value x, const Rois& rois, const Shape& bins) {
  Graph& graph = x.graph();
  const std::string message = fmt::format(
      "RoI pooling expects rois [N, 4], batch_indices [N], a 4-D float input and a positive 2-D "
      "output size, got {}, {}, {} and {}",
      to_string(rois.corners.type()), to_string(rois.batch_indices.type()), to_string(x.type()),
      to_string(bins));
  if (x.rank() != 4 || !x.dtype().is_float() || rois.corners.rank() != 2 ||
      rois.batch_indices.rank() != 1 || bins.size() != 2) {
    throw InvalidInput(message);
  }
  require_equal(graph, rois.corners.extent(1), 4, message);
  require_equal(graph, rois.corners.extent(0), rois.batch_indices.extent(0), message);
  require_nonnegative(graph, min(bins[0], bins[1]) - 1, message);
  const Value corners = unsqueeze(cast(rois.corners, x.dtype()) * rois.spatial_scale, {2, 3});
  return map(iota_vector(0, 2), [&](int axis) {
    return RoiAxis{
        .start = narrow(corners, 1, 1 - axis, 1),
        .end = narrow(corners, 1, 3 - axis, 1),
        .bin = align_to_axis(cast(iota_along_axis(graph, {bins[axis]}, 0), x.dtype()), axis + 2, 4),
        .bins = cast_size(graph, bins[axis], x.dtype()),
        .extent = cast_size(graph, x.extent(axis + 2), x.dtype())};
  });
}

// All RoIs use the maximum tap count, and mask their excess taps.
SymInt compute_max_count(Value counts) {
  const Value max_value = reduce(ScalarOp::kMax, where(counts > 0, counts, 0), iota_vector(0, 4));
  const SymInt count = read_integer(cast(reshape(maximum(max_value, 1), {}), ir::kInt64));
  return require_size(counts.graph(), count, "the sample count of an RoI overflows int64");
}

Value create_tap_indices(Value reference, const SymInt& count,
                         const std::function<SymInt(SymInt)>& map_index) {
  const Value indices =
      iota(reference.graph(), {count, 1, 1}, [&](const Index& i) { return map_index(i[0]); });
  return cast(indices, reference.dtype());
}

// The maximum of `terms` where `is_used` is true, or zero if it is false for all taps.
Value reduce_masked_max(const TapSamples& reads, Value terms, Value is_used) {
  const Value any_used = reads.reduce_taps(ScalarOp::kMax, cast(is_used, terms.dtype())) > 0;
  return where(any_used, reads.reduce_taps(ScalarOp::kMax, where(is_used, terms, -HUGE_VAL)), 0);
}

}  // namespace

Value roi_align(Value x, const Rois& rois, const Shape& bins, const RoiAlignOptions& options) {
  if (options.sampling_ratio < 0)
    throw_invalid_input("sampling_ratio must not be negative, got {}", options.sampling_ratio);
  Values is_used;
  const auto axes = map(compute_roi_axes(x, rois, bins), [&](const RoiAxis& axis) {
    const Value start = options.half_pixel ? axis.start - 0.5 : axis.start;
    const Value length = options.half_pixel ? axis.end - 0.5 - start : maximum(axis.end - start, 1);
    const Value bin_length = length / axis.bins;
    const Value samples = options.sampling_ratio > 0
                              ? cast_size(x.graph(), options.sampling_ratio, x.dtype())
                              : apply_op(ScalarOp::kCeil, {bin_length});
    // Each sample has two taps.
    const SymInt taps = 2 * (options.sampling_ratio > 0 ? SymInt(options.sampling_ratio)
                                                        : compute_max_count(samples));
    const Value sample =
        create_tap_indices(x, taps, [](const SymInt& i) { return floor_div(i, 2); });
    const Value side = create_tap_indices(x, taps, [](const SymInt& i) { return floor_mod(i, 2); });
    const Value coordinate = start + axis.bin * bin_length + (sample + 0.5) * bin_length / samples;
    const Value clamped = minimum(maximum(coordinate, 0), axis.extent - 1);
    const Value elements = apply_op(ScalarOp::kFloor, {clamped}) + side;
    const Value weights = compute_filter_weight(Interpolation::kLinear, elements - clamped);
    is_used.push_back(broadcast_to(sample < samples, coordinate.shape()));
    return Taps{elements, where(is_used.back() & (coordinate >= -1) & (coordinate <= axis.extent),
                                options.use_max ? weights : weights / samples, 0)};
  });
  const TapSamples reads = gather_taps(x, axes, rois.batch_indices);
  if (!options.use_max) return reads.compute_weighted_sum();
  return reduce_masked_max(reads, reads.values * reads.weights,
                           unsqueeze(is_used[0], {1, 3}) & unsqueeze(is_used[1], {1, 2}));
}

Value roi_max_pool(Value x, const Rois& rois, const Shape& bins) {
  auto round_half_away = [](Value coordinate) {
    return sign(coordinate) * apply_op(ScalarOp::kFloor, {abs(coordinate) + 0.5});
  };
  const auto axes = map(compute_roi_axes(x, rois, bins), [&](const RoiAxis& axis) {
    const Value start = round_half_away(axis.start);
    const Value bin_length = maximum(round_half_away(axis.end) - start + 1, 1) / axis.bins;
    auto compute_bound = [&](ScalarOp rounding, Value bin) {
      return minimum(maximum(apply_op(rounding, {bin * bin_length}) + start, 0), axis.extent);
    };
    const Value first = compute_bound(ScalarOp::kFloor, axis.bin);
    const Value end = compute_bound(ScalarOp::kCeil, axis.bin + 1);
    const Value elements =
        first + create_tap_indices(x, compute_max_count(end - first), std::identity());
    return Taps{elements, cast(elements < end, x.dtype())};
  });
  const TapSamples reads = gather_taps(x, axes, rois.batch_indices);
  return reduce_masked_max(reads, reads.values, reads.weights > 0);
}

}  // namespace tensmith::ops
