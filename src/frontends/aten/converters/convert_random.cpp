// ATen's random operators. They have PyTorch's distributions but not its generator: the values are
// new in each call, and independent between nodes and between loop iterations.
#include <cmath>
#include <limits>
#include <numbers>

#include "frontends/aten/converter.h"
#include "ops/core/data_checks.h"
#include "ops/core/random.h"
#include "ops/core/reductions.h"
#include "ops/core/sorting.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;

Value draw_node_key(Context node) {
  if (node.has_argument("generator"))
    throw_unsupported("a torch.Generator cannot be compiled; pass generator=None");
  Value key = draw_random_key(node.graph());
  for (const SymInt& step : node.execution_path())
    key = derive_key(key, create_sizes(node.graph(), {step}, {}));
  return key;
}

Shape get_result_shape(Context node) {
  return node.has_argument("size") ? node.get_shape("size") : node.get_tensor().shape();
}

DType get_sample_dtype(Context node) {
  return node.get_promoted_dtype() == ir::kFloat64 ? ir::kFloat64 : ir::kFloat32;
}

Value draw_uniform(Context node) {
  return random_uniform(draw_node_key(node), get_result_shape(node), get_sample_dtype(node));
}

Value draw_normal(Context node, const Shape& shape) {
  return random_normal(draw_node_key(node), shape, get_sample_dtype(node));
}

Value draw_bits(Context node, const Shape& shape) {
  return derive_key(draw_node_key(node), iota(node.graph(), shape, [&](const Index& i) {
                      return ravel_index(i, shape);
                    }));
}

void require_all(Value condition, const std::string& message) {
  require_in_range(condition, 1, 1, message);
}

int get_significand_bits(DType dtype) {
  if (dtype == ir::kFloat64) return std::numeric_limits<double>::digits;
  constexpr int kFloat16Digits = 11;
  constexpr int kBFloat16Digits = 8;
  if (dtype == ir::kFloat16) return kFloat16Digits;
  return dtype == ir::kBFloat16 ? kBFloat16Digits : std::numeric_limits<float>::digits;
}

// Truncated to the result's precision, since rounding to a 16-bit float could give 1.
Value convert_rand(Context node) {
  const Value sample = draw_uniform(node);
  if (!node.get_promoted_dtype().is_storage_only()) return sample;
  const double scale = std::ldexp(1.0, get_significand_bits(node.get_promoted_dtype()));
  return apply_op(kFloor, {sample * scale}) / scale;
}

Value convert_uniform(Context node) {
  const DType dtype = node.get_promoted_dtype();
  const Value low = node.get_operand("from");
  const Value high = node.get_operand("to");
  const Value sample =
      promote_to_compute_type(cast(convert_rand(node) * (high - low) + low, dtype));
  // Rounding can reach the upper bound, which is excluded.
  return where(equal(sample, promote_to_compute_type(cast(high, dtype))), low, sample);
}

Value convert_normal(Context node) {
  const Value mean = node.get_operand("mean");
  const Value deviation = node.get_operand("std");
  require_all(deviation >= 0, "std must not be negative");
  const Shape shape = node.has_argument("size") || node.has_argument("self")
                          ? get_result_shape(node)
                          : broadcast_shapes(node.graph(), mean.shape(), deviation.shape());
  return draw_normal(node, shape) * deviation + mean;
}

Value convert_randint(Context node, NodeContext::Name low_name, NodeContext::Name high_name) {
  const DType dtype = node.get_promoted_dtype();
  const Value low = node.has_argument(low_name) ? node.get_tensor(low_name, ir::kInt64)
                                                : create_sizes(node.graph(), {0}, {});
  Value high;
  if (node.has_argument(high_name)) {
    high = node.get_tensor(high_name, ir::kInt64);
    require_all(low < high, "the lower bound of random integers must be less than the upper bound");
  } else {
    // Up to the largest integer of the type; for a float, the largest before the first gap.
    const int value_bits = dtype.is_bool() ? 1 : dtype.bits - (dtype.is_signed_int() ? 1 : 0);
    const uint64_t limit = dtype.is_float() ? (uint64_t{1} << get_significand_bits(dtype)) + 1
                                            : uint64_t{1} << std::min(value_bits, 63);
    high = create_scalar(node.graph(), Scalar{ir::kUInt64, limit});
  }
  const Value start = cast(low, ir::kUInt64);
  const Value offset =
      apply_binary(kRem, draw_bits(node, get_result_shape(node)), cast(high, ir::kUInt64) - start);
  return cast(start + offset, ir::kInt64);
}

Value convert_bernoulli(Context node) {
  const Value probability =
      node.get_tensor(node.has_argument("p") ? "p" : "self", get_sample_dtype(node));
  require_all((probability >= 0) & (probability <= 1), "each probability must be in [0, 1]");
  return draw_uniform(node) < probability;
}

Values convert_dropout(Context node) {
  const Value x = node.get_operand();
  const bool is_training = !node.has_argument("train") || node.get_bool("train");
  const double keep_probability = is_training ? 1 - node.get_float("p") : 1;
  if (keep_probability == 1) return {x, broadcast_to(create_scalar_like(x, 1), x.shape())};
  const Value mask = draw_uniform(node) < keep_probability;
  return {x * cast(mask, x.dtype()) * (keep_probability == 0 ? 0 : 1 / keep_probability), mask};
}

Value convert_multinomial(Context node) {
  const Value weights = promote_to_compute_type(node.get_tensor());
  const int axis = weights.rank() - 1;
  const SymInt sample_count = node.get_shape("num_samples")[0];
  require_all((weights >= 0) & (weights < HUGE_VAL), "each weight must be finite and not negative");
  require_all(reduce(kMax, weights, {axis}) > 0, "each row must have a positive weight");
  const Value key = draw_node_key(node);
  if (node.get_bool("replacement")) {
    const Axes added_axes = iota_vector(0, 1 - axis);
    return squeeze(random_categorical(key, unsqueeze(log(weights), added_axes), sample_count),
                   added_axes);
  }
  require_nonnegative(node.graph(), weights.extent(axis) - sample_count,
                      "without replacement, num_samples must not exceed the number of categories");
  // The Gumbel top-k trick.
  const Value uniform = random_uniform(key, weights.shape(), weights.dtype());
  return argsort(log(weights) - log(-log(uniform)), axis, true, sample_count);
}

}  // namespace

void add_random_converters(ConverterTable& table) {
  table.add_converter("rand rand.generator rand_like", convert_rand);
  table.add_converter("uniform", convert_uniform);
  table.add_converter("randn randn.generator randn_like",
                      [](Context n) { return draw_normal(n, get_result_shape(n)); });
  table.add_converter(
      "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float "
      "normal_functional",
      convert_normal);
  table.add_converter("log_normal", [](Context n) { return exp(convert_normal(n)); });
  table.add_converter(
      "randint randint.low randint.generator randint.low_generator randint_like "
      "randint_like.low_dtype randint_like.Tensor",
      [](Context n) { return convert_randint(n, "low", "high"); });
  table.add_converter("random random.from random.to",
                      [](Context n) { return convert_randint(n, "from", "to"); });
  table.add_converter("randperm randperm.generator", [](Context n) {
    return argsort_ascending(bit_cast(draw_bits(n, n.get_shape("n")), ir::kInt64));
  });
  table.add_converter("bernoulli bernoulli.p bernoulli.Tensor", convert_bernoulli);
  table.add_converter("native_dropout", convert_dropout);
  table.add_converter("multinomial", convert_multinomial);
  table.add_converter("exponential",
                      [](Context n) { return -log(draw_uniform(n)) / n.get_float("lambd"); });
  table.add_converter("cauchy", [](Context n) {
    return apply_op(kTan, {(draw_uniform(n) - 0.5) * std::numbers::pi}) * n.get_float("sigma") +
           n.get_float("median");
  });
  table.add_converter("geometric", [](Context n) {
    return apply_op(kCeil, {log(draw_uniform(n)) / std::log1p(-n.get_float("p"))});
  });
  table.add_converter("rrelu_with_noise_functional", [](Context n) {
    const Value x = n.get_operand();
    const double range = n.get_float("upper") - n.get_float("lower");
    const Value fraction = n.get_bool("training") ? draw_uniform(n) : create_scalar_like(x, 0.5);
    const Value slope = where(x <= 0, fraction * range + n.get_float("lower"), 1);
    return Values{x * slope, n.get_bool("training") ? slope : n.get_tensor("noise")};
  });
}

}  // namespace tensmith::aten
