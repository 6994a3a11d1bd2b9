// ATen's reductions, scans, sorts and normalizations.
#include "frontends/aten/converter.h"
#include "ops/control/scan.h"
#include "ops/control/selection.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/sorting.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;
using AxesFunction = std::function<Value(Value, const Axes&)>;

Value apply_keepdim(Context node, Value result, const Axes& axes) {
  return node.get_bool("keepdim") ? result : squeeze(result, axes);
}

// An empty "dim" means all axes.
Value convert_reduction(Context node, Value x, const AxesFunction& function) {
  x = atleast_1d(x);
  Axes axes = normalize_axes(node.get_ints("dim"), x.rank());
  if (axes.empty()) axes = iota_vector(0, x.rank());
  return apply_keepdim(node, function(x, axes), axes);
}

AxesFunction create_reducer(ScalarOp op) {
  return [op](Value x, const Axes& axes) { return reduce(op, x, axes); };
}

Value convert_any(Context node) {
  const Value x = node.get_tensor("self", ir::kBool);
  // For `any` only, an empty "dim" reduces no axis, unlike None.
  return node.has_argument("dim") && node.get_ints("dim").empty()
             ? x
             : convert_reduction(node, x, create_reducer(kMax));
}

Value convert_var(Context node) {
  const double correction = node.has_argument("correction") ? node.get_float("correction") : 1;
  return convert_reduction(node, node.get_operand(), [&](Value x, const Axes& axes) {
    const Value count =
        create_sizes(x.graph(), {get_element_count(select_indices(x.shape(), axes))}, {});
    const Value centered = x - mean(x, axes);
    return sum(centered * centered, axes) / maximum(cast(count, x.dtype()) - correction, 0);
  });
}

Value get_comparable_input(Context node) {
  const Value x = atleast_1d(promote_to_compute_type(node.get_tensor()));
  return x.dtype().is_bool() ? cast(x, ir::kUInt8) : x;
}

Value convert_arg_reduce(Context node, ScalarOp op) {
  const Value x = get_comparable_input(node);
  if (node.has_argument("dim")) {
    return apply_keepdim(node, arg_reduce(op, x, node.get_axis(), false), {node.get_axis()});
  }
  return reshape(arg_reduce(op, ravel(x), 0, false),
                 Shape(node.get_bool("keepdim") ? x.rank() : 0, 1));
}

Values convert_sort(Context node, bool descending, const SymInt& count) {
  const Value x = get_comparable_input(node);
  const Value order = argsort(x, node.get_axis(), descending, count);
  return {take_along_axis(x, order, node.get_axis()), order};
}

// The index is that of the last equal element, or of the last NaN.
Values convert_cumulative_extremum(Context node, ScalarOp op) {
  const Value x = get_comparable_input(node);
  const Value extremes = inclusive_scan(op, x, node.get_axis());
  const Value indices = iota_along_axis(node.graph(), x.shape(), node.get_axis());
  return {extremes,
          inclusive_scan(kMax, where(equal(x, extremes) | is_nan(x), indices, 0), node.get_axis())};
}

// The lower of two middle elements, unless there is a NaN, which sorts last.
Values compute_median(Value x, int axis) {
  const SymInt count = x.extent(axis);
  require_nonnegative(
      x.graph(), count - 1,
      fmt::format("cannot compute the median: axis {} of {} is empty", axis, to_string(x.type())));
  const Value order = argsort(x, axis, false, count);
  const Value has_nan = reduce(kMax, is_nan(x), {axis});
  const Value selected = where(has_nan, arg_reduce(kMax, x, axis, false),
                               narrow(order, axis, floor_div(count - 1, 2), 1));
  return {take_along_axis(x, selected, axis), selected};
}

Values compute_unique(Value x, int axis, const Shape& inverse_shape) {
  const UniqueResult result = unique(x, axis, /*sorted=*/true, /*equal_nan=*/false);
  return {result.values, reshape(result.inverse, inverse_shape), result.counts};
}

Values convert_layer_norm(Context node) {
  const Value x = node.get_operand();
  const int count = static_cast<int>(node.get_sizes("normalized_shape").size());
  require_rank_at_least(x, count, "the input");
  auto [result, mean, inverse_deviation] =
      standardize(x, iota_vector(x.rank() - count, x.rank()), node.get_float("eps"));
  if (node.has_argument("weight")) result = result * node.get_operand("weight");
  return {node.has_argument("bias") ? result + node.get_operand("bias") : result, mean,
          inverse_deviation};
}

Value apply_channel_affine(Context node, Value x) {
  if (node.has_argument("weight")) x = x * align_to_axis(node.get_operand("weight"), 1, x.rank());
  return node.has_argument("bias") ? x + align_to_axis(node.get_operand("bias"), 1, x.rank()) : x;
}

Values convert_group_norm(Context node) {
  const Value x = node.get_operand();
  const SymInt group_count = node.get_size("group");
  const Value result =
      apply_channel_affine(node, standardize_groups(x, group_count, node.get_float("eps")));
  if (!node.is_result_used(1) && !node.is_result_used(2)) return {result};
  const SymInt group_size = floor_div(get_element_count(subrange(x.shape(), 1)), group_count);
  const StandardizeResult groups =
      standardize(reshape(x, {x.extent(0), group_count, group_size}), {2}, node.get_float("eps"));
  return {result, squeeze(groups.mean, {2}), squeeze(groups.inverse_std, {2})};
}

Value convert_batch_norm(Context node) {
  const Value x = node.get_operand();
  const Value mean = node.get_operand("running_mean");
  auto get_parameter = [&](NodeContext::Name name, double default_value) {
    return node.has_argument(name)
               ? node.get_operand(name)
               : broadcast_to(create_scalar_like(x, default_value), mean.shape());
  };
  return batch_normalize(x, get_parameter("weight", 1), get_parameter("bias", 0), mean,
                         node.get_operand("running_var"), node.get_float("eps"));
}

}  // namespace

void add_reduction_converters(ConverterTable& table) {
  table.add_converter("any any.dim any.dims", convert_any);
  table.add_converter("mean mean.dim", [](Context n) {
    return convert_reduction(n, n.get_promoted_operand(), mean);
  });
  table.add_converter("prod prod.dim_int", [](Context n) {
    return convert_reduction(n, n.get_promoted_operand(), create_reducer(kMul));
  });
  table.add_converter("sum sum.dim_IntList", [](Context n) {
    return convert_reduction(n, n.get_promoted_operand(), sum);
  });
  table.add_converter("logsumexp",
                      [](Context n) { return convert_reduction(n, n.get_operand(), log_sum_exp); });
  table.add_converter("var.correction", convert_var);
  table.add_converter("var_mean.correction", [](Context n) {
    return Values{convert_var(n), convert_reduction(n, n.get_operand(), mean)};
  });
  for (const auto& [name, op] : {std::pair("max", kMax), std::pair("min", kMin)}) {
    table.add_converter(fmt::format("a{0} {0}", name), [op = op](Context n) {
      return convert_reduction(n, get_comparable_input(n), create_reducer(op));
    });
    table.add_converter(fmt::format("arg{}", name),
                        [op = op](Context n) { return convert_arg_reduce(n, op); });
    table.add_converter(fmt::format("{}.dim", name), [op = op](Context n) {
      return Values{convert_reduction(n, get_comparable_input(n), create_reducer(op)),
                    convert_arg_reduce(n, op)};
    });
  }
  for (const auto& [name, op] : {std::pair("cumsum", kAdd), std::pair("cumprod", kMul)}) {
    table.add_converter(name, [op = op](Context n) {
      return inclusive_scan(op, atleast_1d(n.get_promoted_operand()), n.get_axis());
    });
  }
  table.add_converter("cummax", [](Context n) { return convert_cumulative_extremum(n, kMax); });
  table.add_converter("cummin", [](Context n) { return convert_cumulative_extremum(n, kMin); });
  table.add_converter("logcumsumexp", [](Context n) {
    return logcumsumexp(atleast_1d(n.get_operand()), n.get_axis());
  });
  table.add_converter("median",
                      [](Context n) { return compute_median(ravel(get_comparable_input(n)), 0); });
  table.add_converter("median.dim", [](Context n) {
    return map(compute_median(get_comparable_input(n), n.get_axis()),
               [&](Value x) { return apply_keepdim(n, x, {n.get_axis()}); });
  });
  table.add_converter("_unique2", [](Context n) {
    return compute_unique(ravel(get_comparable_input(n)), 0, n.get_tensor().shape());
  });
  table.add_converter("unique_dim", [](Context n) {
    return compute_unique(get_comparable_input(n), n.get_axis(), {-1});
  });
  table.add_converter("sort sort.stable", [](Context n) {
    return convert_sort(n, n.get_bool("descending"), get_comparable_input(n).extent(n.get_axis()));
  });
  table.add_converter("topk", [](Context n) {
    const SymInt count = n.get_shape("k")[0];
    require_nonnegative(n.graph(), get_comparable_input(n).extent(n.get_axis()) - count,
                        fmt::format("k = {} is out of range for axis {} of {}", to_string(count),
                                    n.get_axis(), to_string(n.get_tensor().type())));
    return convert_sort(n, n.get_bool("largest"), count);
  });

  table.add_converter(
      "_softmax", [](Context n) { return softmax(atleast_1d(n.get_operand()), {n.get_axis()}); });
  table.add_converter("_log_softmax", [](Context n) {
    return log_softmax(atleast_1d(n.get_operand()), {n.get_axis()});
  });
  table.add_converter("native_layer_norm", convert_layer_norm);
  table.add_converter("native_group_norm", convert_group_norm);
  table.add_converter("_native_batch_norm_legit_no_training", convert_batch_norm);
  table.add_converter("_native_batch_norm_legit.no_stats", [](Context n) {
    const Value x = n.get_operand();
    const Axes axes = ir::get_complement_axes({1}, x.rank());
    const auto [result, mean, inverse_deviation] = standardize(x, axes, n.get_float("eps"));
    return Values{apply_channel_affine(n, result), squeeze(mean, axes),
                  squeeze(inverse_deviation, axes)};
  });
}

}  // namespace tensmith::aten
