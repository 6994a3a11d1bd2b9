// Each (batch index, class) pair is processed independently. Its candidates are sorted by score,
// and each selected box suppresses the later overlapping candidates in one vectorized pass.
#include "ops/vision/nms.h"

#include "ops/control/control_flow.h"
#include "ops/control/selection.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/core/sorting.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// [5, boxes]: the two minimum coordinates, the two maximum coordinates, and the area.
Value compute_box_bounds(Value boxes, bool center_point_box) {
  const Values halves = split(move_axis(boxes, 1, 0), 0, {2, 2});
  const Value a = halves[0];
  const Value b = halves[1];
  const Value low = center_point_box ? a - b * 0.5 : minimum(a, b);
  const Value high = center_point_box ? a + b * 0.5 : maximum(a, b);
  const Values sides = split(high - low, 0, {1, 1});
  return concat({low, high, sides[0] * sides[1]}, 0);
}

Value exceeds_iou_threshold(Value bounds, Value other_bounds, Value threshold) {
  const Values a = split(bounds, 0, Shape(5, 1));
  const Values b = split(other_bounds, 0, Shape(5, 1));
  auto compute_intersection_extent = [&](int axis) {
    return maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0);
  };
  const Value intersection = compute_intersection_extent(0) * compute_intersection_extent(1);
  return squeeze((intersection > 0) & (intersection / (a[4] + b[4] - intersection) > threshold),
                 {0});
}

Value is_positive(Graph& graph, const SymInt& value) {
  return create_sizes(graph, {value}, {}) > 0;
}

// The indices of the selected boxes. `bounds` is in descending score order.
Value suppress_sorted_boxes(Value bounds, Value threshold, const SymInt& max_count) {
  const SymInt count = bounds.extent(1);
  // `candidate_mask` covers the trailing candidates, starting with the next selected box.
  auto suppress_overlaps = [&](BodyBuilder& builder, const SymInt& /*iteration*/,
                               const Values& candidate_mask) {
    Graph& graph = builder.graph();
    const SymInt selected_index = count - candidate_mask[0].extent(0);
    const SymInt later_count = max(candidate_mask[0].extent(0) - 1, 0);
    const Value all_bounds = builder.capture(bounds);
    const Value next_mask =
        narrow(candidate_mask[0], 0, 1, later_count) &
        ~exceeds_iou_threshold(narrow(all_bounds, 1, selected_index + 1, later_count),
                               narrow(all_bounds, 1, selected_index, 1),
                               builder.capture(threshold));
    const Value distance_to_end =
        iota(graph, {later_count}, [&](const Index& i) { return later_count - i[0]; });
    const SymInt remaining_count =
        max(read_integer(reduce(ScalarOp::kMax, where(next_mask, distance_to_end, 0), {0})), 0);
    return IterationResult{
        .condition = is_positive(graph, remaining_count),
        .carried = {narrow(next_mask, 0, later_count - remaining_count, remaining_count)},
        .stacked = {create_sizes(graph, {selected_index}, {})}};
  };
  Graph& graph = bounds.graph();
  const Value initial_mask =
      broadcast_to(create_scalar(graph, Scalar::from_integer(ir::kBool, 1)), {count});
  return create_loop(graph, max_count, is_positive(graph, count), {initial_mask},
                     suppress_overlaps)[1];
}

// Like suppress_sorted_boxes, for any order. The top scores often yield `max_count` boxes already,
// so it sorts a geometrically growing number of candidates.
Value suppress_unsorted_boxes(Value boxes, Value scores, const NmsOptions& options) {
  constexpr int64_t kGrowth = 4;
  const SymInt& max_count = options.max_boxes_per_class;
  const SymInt count = scores.extent(0);
  auto process_top_candidates = [&](BodyBuilder& builder, const SymInt& /*iteration*/,
                                    const Values& carried) {
    Graph& graph = builder.graph();
    const SymInt candidate_count = clamp(read_integer(carried[1]), 0, count);
    const Value ranked = argsort(builder.capture(scores), 0, true, candidate_count);
    const Value bounds =
        compute_box_bounds(take(builder.capture(boxes), ranked, 0), options.center_point_box);
    const Value selected =
        suppress_sorted_boxes(bounds, builder.capture(options.iou_threshold), max_count);
    return IterationResult{.condition = is_positive(
                               graph, min(max_count - selected.extent(0), count - candidate_count)),
                           .carried = {take(ranked, selected, 0), carried[1] * kGrowth}};
  };
  Graph& graph = boxes.graph();
  return create_loop(
      graph, std::nullopt, is_positive(graph, min(max_count, count)),
      {iota_along_axis(graph, {0}, 0), create_sizes(graph, {ceil_div(3 * max_count, 2)}, {})},
      process_top_candidates)[0];
}

Value select_boxes(Value boxes, Value scores, const NmsOptions& options) {
  if (!options.score_threshold) return suppress_unsorted_boxes(boxes, scores, options);
  const Value passed = find_true_indices(scores > options.score_threshold);
  return take(passed,
              suppress_unsorted_boxes(take(boxes, passed, 0), take(scores, passed, 0), options), 0);
}

}  // namespace

Value non_maximum_suppression(Value boxes, Value scores, const NmsOptions& options) {
  require_rank(boxes, 3, "boxes");
  require_rank(scores, 3, "scores");
  Graph& graph = boxes.graph();
  const std::string message =
      fmt::format("scores {} and boxes {} must have the same batch size and box count",
                  to_string(scores.type()), to_string(boxes.type()));
  const SymInt batch = require_equal(graph, boxes.extent(0), scores.extent(0), message);
  const SymInt count = require_equal(graph, boxes.extent(1), scores.extent(2), message);
  const SymInt classes = scores.extent(1);
  const SymInt max_count = clamp(options.max_boxes_per_class, 0, count);

  auto suppress_class = [&](BodyBuilder& builder, const SymInt& batch_class_index,
                            const Values& /*carried*/) {
    const SymInt batch_index = floor_div(batch_class_index, max(classes, 1));
    const Value class_scores = view(builder.capture(scores), {count}, [&](const Index& i) {
      return Index{batch_index, batch_class_index - batch_index * classes, i[0]};
    });
    NmsOptions class_options = options;
    class_options.max_boxes_per_class = max_count;
    class_options.iou_threshold = builder.capture(options.iou_threshold);
    if (options.score_threshold)
      class_options.score_threshold = builder.capture(options.score_threshold);
    const Value retained = select_boxes(select_index(builder.capture(boxes), 0, batch_index),
                                        class_scores, class_options);
    return IterationResult{.stacked = {pad(retained, {0}, {max_count - retained.extent(0)},
                                           create_scalar_like(retained, -1))}};
  };
  const Value slots = reshape(create_loop(graph, batch * classes, {}, {}, suppress_class)[0],
                              {batch, classes, max_count});
  const Value valid_indices = transpose(nonzero(slots >= 0), {1, 0});
  return concat(
      {narrow(valid_indices, 1, 0, 2), unsqueeze(gather_nd(slots, valid_indices, 0), {1})}, 1);
}

}  // namespace tensmith::ops
