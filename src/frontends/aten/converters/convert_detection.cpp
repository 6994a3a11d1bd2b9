// torchvision's RoI pooling and non-maximum suppression.
#include <cmath>

#include "frontends/aten/converter.h"
#include "ops/core/data_checks.h"
#include "ops/vision/nms.h"
#include "ops/vision/roi.h"

namespace tensmith::aten {
namespace {

// Each row of "rois" is an index into the batch, and then x1, y1, x2, y2.
Rois get_rois(Context node) {
  const Value rois = node.get_operand("rois");
  require_rank(rois, 2, "rois");
  require_equal(node.graph(), rois.extent(1), 5, "rois must have 5 columns");
  const Value batch_indices = cast(select_index(rois, 1, 0), ir::kInt64);
  require_in_range(batch_indices, 0, node.get_tensor().extent(0) - 1,
                   "a batch index in the first column of rois is out of range");
  return {.corners = narrow(rois, 1, 1, 4),
          .batch_indices = batch_indices,
          .spatial_scale = node.get_float("spatial_scale")};
}

Shape get_output_size(Context node) {
  return concatenate(node.get_shape("pooled_height"), node.get_shape("pooled_width"));
}

Value convert_roi_align(Context node) {
  return roi_align(node.get_operand(), get_rois(node), get_output_size(node),
                   {.sampling_ratio = std::max<int64_t>(node.get_int("sampling_ratio"), 0),
                    .half_pixel = node.get_bool("aligned")});
}

// torchvision compares the IoU with a float64 threshold. A float32 exceeds that exactly if it
// exceeds the threshold rounded down.
double round_threshold_down(double threshold, DType dtype) {
  const auto nearest = static_cast<float>(threshold);
  if (dtype == ir::kFloat64) return threshold;
  return nearest > threshold ? std::nextafter(nearest, 0.0F) : nearest;
}

Value convert_nms(Context node) {
  const Value boxes = promote_to_compute_type(node.get_tensor("dets"));
  const Value scores = promote_to_compute_type(node.get_tensor("scores"));
  require_rank(boxes, 2, "boxes");
  require_rank(scores, 1, "scores");
  const double threshold = node.get_float("iou_threshold");
  if (threshold < 0) throw_unsupported("iou_threshold must not be negative, got {}", threshold);
  // In torchvision a box with x2 < x1 or y2 < y1 overlaps nothing, like an empty one.
  const Values corners = split(boxes, 1, {2, 2});
  const Value ordered = concat({corners[0], maximum(corners[0], corners[1])}, 1);
  const Value selected = non_maximum_suppression(
      unsqueeze(ordered, {0}), unsqueeze(scores, {0, 1}),
      {.max_boxes_per_class = scores.extent(0),
       .iou_threshold = create_scalar_like(boxes, round_threshold_down(threshold, boxes.dtype()))});
  return select_index(selected, 1, 2);
}

}  // namespace

void add_detection_converters(ConverterTable& table) {
  table.add_converter("torchvision.nms.default", convert_nms);
  table.add_converter("torchvision.roi_align.default", convert_roi_align);
  table.add_converter("torchvision.roi_pool.default", [](Context n) {
    return roi_max_pool(n.get_operand(), get_rois(n), get_output_size(n));
  });
}

}  // namespace tensmith::aten
