// ONNX's scatter, cumulative and value-dependent selection operators.
#include "frontends/onnx/converter.h"
#include "ops/control/scan.h"
#include "ops/control/selection.h"
#include "ops/core/indexing.h"
#include "ops/core/scatter.h"
#include "ops/vision/nms.h"

namespace tensmith::onnx {
namespace {

using enum ScalarOp;

Value convert_scatter(Context node, const ScatterFunction& scatter_function) {
  static const std::map<std::string, ScalarOp> ops = {
      {"none", kCopy}, {"add", kAdd}, {"mul", kMul}, {"min", kMin}, {"max", kMax}};
  const std::string reduction = node.get_string("reduction", "none");
  if (reduction == "mean")
    return scatter_mean(node.get_input(0), node.get_input(2), scatter_function);
  if (!ops.contains(reduction))
    throw_invalid_input("reduction must be none, add, mul, min, max or mean, got {:?}", reduction);
  return scatter_function(node.get_input(0), node.get_input(2), ops.at(reduction));
}

Value convert_scatter_elements(Context node) {
  return convert_scatter(node, [&](Value data, Value updates, ScalarOp op) {
    return put_along_axis(data, node.get_input(1), updates, node.get_axis(0), op);
  });
}

Value convert_scatter_nd(Context node) {
  return convert_scatter(node, [&](Value data, Value updates, ScalarOp op) {
    return scatter_nd(data, node.get_input(1), updates, op);
  });
}

Value convert_tensor_scatter(Context node) {
  const Value cache = node.get_input(0);
  const Value update = node.get_input(1);
  const int axis = node.get_axis(-2);
  if (axis == 0) throw_invalid_input("axis must not be the batch axis 0");
  require_rank(update, cache.rank(), "the update");
  Value indices = iota_along_axis(node.graph(), update.shape(), axis);
  if (const Value starts = node.get_optional_input(2)) {
    indices = indices +
              broadcast_to(align_to_axis(cast_indices(starts), 0, indices.rank()), indices.shape());
  }
  const std::string mode = node.get_string("mode", "linear");
  if (mode == "circular") {
    indices = modulo(indices, create_sizes(node.graph(), {cache.extent(axis)}, {}));
  } else if (mode != "linear") {
    throw_invalid_input("mode must be linear or circular, got {:?}", mode);
  }
  return put_along_axis(cache, indices, update, axis, kCopy);
}

Value convert_cumulative_op(Context node, ScalarOp op) {
  const Integers axis = node.get_ints(1);
  if (axis.size() != 1) throw_invalid_input("axis must have one element, got {}", axis.size());
  return scan_axis(op, node.get_input(0), normalize_axis(axis[0], node.get_input(0).rank()),
                   node.get_bool("exclusive", false), node.get_bool("reverse", false));
}

Value convert_one_hot(Context node) {
  const Value indices = node.get_input(0);
  const SymInt depth = require_size(node.graph(), node.get_size(1), "depth must be non-negative");
  const Values off_and_on = split(reshape(node.get_input(2), {2}), 0, {1, 1});
  const int axis = normalize_axis(node.get_int("axis", -1), indices.rank() + 1);
  return where(one_hot(indices, depth, axis), off_and_on[1], off_and_on[0]);
}

Value convert_reverse_sequence(Context node) {
  const Value x = node.get_input(0);
  return reverse_sequences(x, node.get_input(1),
                           normalize_axis(node.get_int("batch_axis", 1), x.rank()),
                           normalize_axis(node.get_int("time_axis", 0), x.rank()));
}

// Without `axis`, these operators apply to the flattened input.
Value flatten_input_if_no_axis(Context node) {
  const Value x = node.get_input(0);
  return node.has_attribute("axis") ? x : reshape(x, {get_element_count(x.shape())});
}

int get_axis_or_zero(Context node) { return node.has_attribute("axis") ? node.get_axis(0) : 0; }

// With sorted=0 the order is unspecified, so the results are always sorted.
Values convert_top_k(Context node) {
  const SymInt count = node.opset() < 10 ? node.get_attribute<int64_t>("k") : node.get_size(1);
  const TopKResult top =
      top_k(node.get_input(0), count, node.get_axis(-1), node.get_bool("largest", true));
  return {top.values, top.indices};
}

Values convert_unique(Context node) {
  const UniqueResult result =
      unique(flatten_input_if_no_axis(node), get_axis_or_zero(node), node.get_bool("sorted", true));
  return {result.values, result.first_indices, result.inverse, result.counts};
}

Value convert_non_max_suppression(Context node) {
  auto has_nonempty_input = [&](size_t input_index) {
    return node.get_optional_input(input_index) &&
           get_element_count(node.get_input(input_index).shape()) != 0;
  };
  const Value boxes = node.get_input(0);
  return non_maximum_suppression(
      boxes, node.get_input(1),
      {.center_point_box = node.get_bool("center_point_box", false),
       .max_boxes_per_class = has_nonempty_input(2) ? node.get_size(2) : 0,
       .iou_threshold =
           has_nonempty_input(3) ? reshape(node.get_input(3), {}) : create_scalar_like(boxes, 0),
       .score_threshold = has_nonempty_input(4) ? reshape(node.get_input(4), {}) : Value()});
}

}  // namespace

void add_indexing_converters(ConverterTable& table) {
  table["Compress"] = [](Context n) {
    return compress(flatten_input_if_no_axis(n), n.get_input(1), get_axis_or_zero(n));
  };
  table["CumProd"] = [](Context n) { return convert_cumulative_op(n, kMul); };
  table["CumSum"] = [](Context n) { return convert_cumulative_op(n, kAdd); };
  table["LogCumSumExp"] = [](Context n) { return logcumsumexp(n.get_input(0), n.get_axis(0)); };
  table["NonMaxSuppression"] = convert_non_max_suppression;
  table["NonZero"] = [](Context n) { return nonzero(n.get_input(0)); };
  table["OneHot"] = convert_one_hot;
  table["ReverseSequence"] = convert_reverse_sequence;
  table["Scatter"] = convert_scatter_elements;
  table["ScatterElements"] = convert_scatter_elements;
  table["ScatterND"] = convert_scatter_nd;
  table["TensorScatter"] = convert_tensor_scatter;
  table["TopK"] = convert_top_k;
  table["Unique"] = convert_unique;
}

}  // namespace tensmith::onnx
