// Non-maximum suppression of overlapping boxes.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

struct NmsOptions {
  bool center_point_box = false;  // Boxes are center and size, instead of two corners.
  SymInt max_boxes_per_class;
  Value iou_threshold;    // A scalar. A higher intersection over union suppresses a box.
  Value score_threshold;  // A scalar that a score must exceed, or empty.
};

// `boxes` is [batch, boxes, 4] and `scores` is [batch, classes, boxes]. Returns int64 rows of
// (batch index, class, box), in descending score order within each class.
Value non_maximum_suppression(Value boxes, Value scores, const NmsOptions& options);

}  // namespace tensmith::ops
