// ONNX's reduction and normalization operators.
#include "frontends/onnx/converter.h"
#include "ops/core/reductions.h"

namespace tensmith::onnx {
namespace {

using enum ScalarOp;
using AxesFunction = Value (*)(Value, const Axes&);

// Promotes an integer tensor to float64 for a reduction that is defined only on floats.
template <AxesFunction Function>
Value reduce_as_float(Value x, const Axes& axes) {
  return cast(Function(x.dtype().is_float() ? x : cast(x, ir::kFloat64), axes), x.dtype());
}

Value compute_l2_norm(Value x, const Axes& axes) { return sqrt(sum(x * x, axes)); }
Value compute_log_sum(Value x, const Axes& axes) { return log(sum(x, axes)); }

constexpr std::pair<const char*, AxesFunction> kReductions[] = {
    {"ReduceL1", [](Value x, const Axes& axes) { return sum(abs(x), axes); }},
    {"ReduceL2", reduce_as_float<compute_l2_norm>},
    {"ReduceLogSum", reduce_as_float<compute_log_sum>},
    {"ReduceLogSumExp", reduce_as_float<log_sum_exp>},
    {"ReduceMax", [](Value x, const Axes& axes) { return reduce(kMax, x, axes); }},
    {"ReduceMean", mean},
    {"ReduceMin", [](Value x, const Axes& axes) { return reduce(kMin, x, axes); }},
    {"ReduceProd", [](Value x, const Axes& axes) { return reduce(kMul, x, axes); }},
    {"ReduceSum", sum},
    {"ReduceSumSquare", [](Value x, const Axes& axes) { return sum(x * x, axes); }},
};

Value apply_keepdims(Context node, Value reduced, const Axes& axes) {
  return node.get_bool("keepdims", true) ? reduced : squeeze(reduced, axes);
}

Value convert_reduction(Context node, AxesFunction function) {
  const Value x = node.get_input(0);
  Axes axes = normalize_axes(node.find_int_list("axes", 1).value_or(Integers()), x.rank());
  if (axes.empty() && !node.get_bool("noop_with_empty_axes", false))
    axes = iota_vector(0, x.rank());
  return apply_keepdims(node, function(x, axes), axes);
}

Value convert_arg_reduce(Context node, ScalarOp op) {
  const int axis = node.get_axis(0);
  return apply_keepdims(
      node, arg_reduce(op, node.get_input(0), axis, node.get_bool("select_last_index", false)),
      {axis});
}

Axes get_trailing_axes(Context node, int64_t default_axis) {
  return iota_vector(node.get_axis(default_axis), node.get_input(0).rank());
}

// Before opset 13 these operators flattened everything from the axis on.
Axes get_softmax_axes(Context node) {
  return node.opset() < 13 ? get_trailing_axes(node, 1) : Axes{node.get_axis(-1)};
}

Value convert_hardmax(Context node) {
  const Value x = node.get_input(0);
  const bool should_flatten = node.opset() < 13;
  const Value rows = should_flatten ? flatten_to_matrix(x, node.get_axis(1)) : x;
  const int axis = should_flatten ? 1 : node.get_axis(-1);
  const Value is_first_maximum =
      equal(iota_along_axis(node.graph(), rows.shape(), axis), arg_reduce(kMax, rows, axis, false));
  return reshape(cast(is_first_maximum, x.dtype()), x.shape());
}

double get_epsilon(Context node) { return node.get_float("epsilon", 1e-5F); }

Values convert_layer_normalization(Context node) {
  const auto [result, mean, inverse_deviation] =
      standardize(node.get_input(0), get_trailing_axes(node, -1), get_epsilon(node));
  const DType stash_dtype = to_dtype(node.get_int("stash_type", 1));
  return {scale_and_shift(result, node.get_input(1), node.get_optional_input(2)),
          cast(mean, stash_dtype), cast(inverse_deviation, stash_dtype)};
}

Values convert_rms_normalization(Context node) {
  const Value x = node.get_input(0);
  const Axes axes = get_trailing_axes(node, -1);
  const Value scale = node.get_input(1);
  return {
      scale_and_shift(cast(rms_normalize(x, axes, get_epsilon(node)), scale.dtype()), scale, {}),
      cast(compute_inverse_rms(x, axes, get_epsilon(node)),
           to_dtype(node.get_int("stash_type", 1)))};
}

Value convert_group_normalization(Context node, const SymInt& group_count) {
  const Value x = node.get_input(0);
  const Value normalized = standardize_groups(x, group_count, get_epsilon(node));
  auto broadcast_per_channel = [&](Value vector) {
    // In opset 18, scale and bias are per-group.
    if (vector.shape() == Shape{group_count}) {
      const Shape grouped_shape = {group_count, floor_div(x.extent(1), group_count)};
      vector = reshape(broadcast_to(unsqueeze(vector, {1}), grouped_shape), {x.extent(1)});
    }
    return align_to_axis(vector, 1, x.rank());
  };
  return scale_and_shift(normalized, broadcast_per_channel(node.get_input(1)),
                         broadcast_per_channel(node.get_input(2)));
}

Values convert_batch_normalization(Context node) {
  const Value input = node.get_input(0);
  require_rank_at_least(input, 1, "the input");
  // With spatial=0, statistics are per-element, so each element is treated as a channel.
  const bool is_flat = input.rank() == 1 || !node.get_bool("spatial", true);
  const Value x = is_flat ? flatten_to_matrix(input, 1) : input;
  auto get_channel_vector = [&](size_t input_index) {
    return reshape(node.get_input(input_index), {x.extent(1)});
  };
  auto normalize_input = [&](Value batch_mean, Value batch_variance) {
    return reshape(batch_normalize(x, get_channel_vector(1), get_channel_vector(2), batch_mean,
                                   batch_variance, get_epsilon(node)),
                   input.shape());
  };
  // Before opset 14, using the statistics outputs selects training mode.
  if (!node.get_bool("training_mode", node.opset() < 14 && node.is_output_used(1))) {
    return {normalize_input(get_channel_vector(3), get_channel_vector(4))};
  }
  const Axes axes = ir::get_complement_axes({1}, x.rank());
  const Value batch_mean = squeeze(mean(x, axes), axes);
  const Value batch_variance = squeeze(variance(x, axes), axes);
  const double momentum = node.get_float("momentum", 0.9F);
  auto update_running_statistic = [&](size_t input_index, Value current) {
    const Value previous = node.get_input(input_index);
    return previous * momentum +
           reshape(cast(current, previous.dtype()), previous.shape()) * (1 - momentum);
  };
  return {normalize_input(batch_mean, batch_variance), update_running_statistic(3, batch_mean),
          update_running_statistic(4, batch_variance)};
}

Value convert_lp_normalization(Context node) {
  const Value x = node.get_input(0);
  const Axes axes = {node.get_axis(-1)};
  const int64_t order = node.get_int("p", 2);
  if (order != 1 && order != 2) throw_invalid_input("p must be 1 or 2, not {}", order);
  const Value norm = order == 1 ? sum(abs(x), axes) : compute_l2_norm(x, axes);
  return where(equal(norm, 0), 0, x / norm);
}

Value convert_mean_variance_normalization(Context node) {
  const Value x = node.get_input(0);
  Axes axes = normalize_axes(node.get_ints("axes", {0, 2, 3}), x.rank());
  if (axes.empty()) axes = iota_vector(0, x.rank());
  return (x - mean(x, axes)) / (sqrt(variance(x, axes)) + node.get_float("epsilon", 1e-9F));
}

}  // namespace

void add_reduction_converters(ConverterTable& table) {
  for (const auto& [name, function] : kReductions) {
    table[name] = [function = function](Context n) { return convert_reduction(n, function); };
  }
  table["ArgMax"] = [](Context n) { return convert_arg_reduce(n, kMax); };
  table["ArgMin"] = [](Context n) { return convert_arg_reduce(n, kMin); };
  table["BatchNormalization"] = convert_batch_normalization;
  table["GroupNormalization"] = [](Context n) {
    const int64_t group_count = n.get_attribute<int64_t>("num_groups");
    if (group_count < 1) throw_invalid_input("num_groups must be positive, got {}", group_count);
    return convert_group_normalization(n, group_count);
  };
  table["Hardmax"] = convert_hardmax;
  table["InstanceNormalization"] = [](Context n) {
    require_rank_at_least(n.get_input(0), 3, "the input");
    return convert_group_normalization(n, n.get_input(0).extent(1));
  };
  table["LayerNormalization"] = convert_layer_normalization;
  table["LogSoftmax"] = [](Context n) { return log_softmax(n.get_input(0), get_softmax_axes(n)); };
  table["LpNormalization"] = convert_lp_normalization;
  table["MeanVarianceNormalization"] = convert_mean_variance_normalization;
  table["RMSNormalization"] = convert_rms_normalization;
  // ONNX Runtime's older name for it, which it writes in the default domain.
  table["SimplifiedLayerNormalization"] = convert_rms_normalization;
  table["Softmax"] = [](Context n) { return softmax(n.get_input(0), get_softmax_axes(n)); };
}

}  // namespace tensmith::onnx
