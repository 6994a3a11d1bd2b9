// ATen's arithmetic, logic and activations.
#include <cmath>
#include <numbers>

#include "frontends/aten/converter.h"
#include "ops/core/data_checks.h"
#include "ops/core/rounding.h"
#include "ops/nn/activations.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;

constexpr std::pair<const char*, ScalarOp> kUnary[] = {
    {"acos", kAcos},   {"acosh", kAcosh}, {"asin", kAsin}, {"asinh", kAsinh},
    {"atan", kAtan},   {"atanh", kAtanh}, {"cos", kCos},   {"cosh", kCosh},
    {"erf", kErf},     {"exp", kExp},     {"log", kLog},   {"expm1", kExpm1},
    {"log1p", kLog1p}, {"sin", kSin},     {"sinh", kSinh}, {"sqrt python.sqrt.number", kSqrt},
    {"tan", kTan},     {"tanh", kTanh},
};

// Exact for the powers of `base`, since floor and ceil often follow.
Value compute_logarithm(Value x, double base) {
  const Value estimate = log(x) / std::log(base);
  const Value exponent = apply_op(kRound, {estimate});
  return where(equal(power(create_scalar_like(x, base), exponent), x), exponent, estimate);
}

constexpr std::pair<const char*, Value (*)(Value)> kComposed[] = {
    {"abs python.abs.number", abs},
    {"angle", [](Value x) { return where(x < 0, std::numbers::pi, where(is_nan(x), x, 0)); }},
    {"exp2", [](Value x) { return power(create_scalar_like(x, 2), x); }},
    {"hardsigmoid", [](Value x) { return hard_sigmoid(x, 1.0 / 6, 0.5); }},
    {"hardswish", hard_swish},
    {"log10", [](Value x) { return compute_logarithm(x, 10); }},
    {"log2", [](Value x) { return compute_logarithm(x, 2); }},
    {"mish", mish},
    {"neg python.neg.number", [](Value x) { return -x; }},
    {"reciprocal", [](Value x) { return 1 / x; }},
    {"relu", relu},
    {"rsqrt", [](Value x) { return 1 / sqrt(x); }},
    {"sigmoid", sigmoid},
    // Unlike NumPy's, it takes NaN to 0.
    {"sign", [](Value x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }},
    {"silu", [](Value x) { return x * sigmoid(x); }},
};

constexpr std::pair<const char*, ScalarOp> kArithmetic[] = {
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar "
     "__lshift__.Tensor python.lshift.number",
     kShiftLeft},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar "
     "__rshift__.Tensor python.rshift.number",
     kShiftRight},
    {"maximum python.sym_max.number", kMax},
    {"minimum python.sym_min.number", kMin},
};

constexpr std::pair<const char*, ScalarOp> kLogic[] = {{"and", kAnd}, {"or", kOr}, {"xor", kXor}};

constexpr std::pair<const char*, Value (*)(Value, Value)> kComparisons[] = {
    {"eq", [](Value a, Value b) { return equal(a, b); }},
    {"ne", [](Value a, Value b) { return ~equal(a, b); }},
    {"lt", [](Value a, Value b) { return a < b; }},
    {"le", [](Value a, Value b) { return a <= b; }},
    {"gt", [](Value a, Value b) { return a > b; }},
    {"ge", [](Value a, Value b) { return a >= b; }},
};

Value check_divisor(Value divisor) {
  require_nonzero_divisor(divisor);
  return divisor;
}

bool is_other_scalar(Context node) {
  return get_element_count(node.get_tensor("other").shape()) == 1;
}

// Only multiplication and division do not round a scalar second operand to a 16-bit type.
Value get_factor(Context node) {
  return is_other_scalar(node) && node.get_promoted_dtype().is_float()
             ? node.get_operand("other")
             : node.get_promoted_operand("other");
}

Value convert_remainder(Context node) {
  const Value divisor = check_divisor(node.get_promoted_operand("other"));
  return floor_remainder(node.get_promoted_operand(), divisor);
}

Value convert_div(Context node, std::string_view rounding_mode) {
  const Value a = node.get_promoted_operand();
  const Value b = check_divisor(get_factor(node));
  if (rounding_mode.empty()) return a / b;
  // Between two 16-bit tensors, PyTorch rounds every intermediate to that type.
  const DType step_dtype = is_other_scalar(node) ? a.dtype() : node.get_promoted_dtype();
  if (rounding_mode == "trunc")
    return round_toward_zero(promote_to_compute_type(cast(a / b, step_dtype)));
  return floor_divide(a, b, step_dtype);
}

Value get_scaled_other(Context node) {
  const Value other = node.get_promoted_operand("other");
  if (!node.has_argument("alpha")) return other;
  const Value alpha = node.get_promoted_operand("alpha");
  return get_splat_value(node.graph(), alpha.id()) == Scalar::from_integer(alpha.dtype(), 1)
             ? other
             : other * alpha;
}

Value get_tensor_bound(Context node, NodeContext::Name name) {
  return node.get_promoted_operand(name);
}

// A number beyond the range of an integer type saturates, where other operators wrap it.
Value get_scalar_bound(Context node, NodeContext::Name name) {
  const DType dtype = node.get_promoted_dtype();
  if (!dtype.is_integer() || dtype.bits == 64) return node.get_promoted_operand(name);
  const Value bound = maximum(node.get_tensor(name, ir::kInt64), Scalar::lowest(dtype).to_double());
  return cast(minimum(bound, Scalar::highest(dtype).to_double()), dtype);
}

Converter create_clamp_converter(NodeContext::Name low, NodeContext::Name high,
                                 Value (*get_bound)(Context, NodeContext::Name)) {
  return [=](Context node) {
    Value x = node.get_promoted_operand();
    if (node.has_argument(low)) x = maximum(x, get_bound(node, low));
    return node.has_argument(high) ? minimum(x, get_bound(node, high)) : x;
  };
}

// Scaled, so that the squares neither overflow nor underflow. An infinity takes precedence over
// NaN.
Value compute_hypotenuse(Value a, Value b) {
  const double limit = a.dtype() == ir::kFloat64 ? 0x1p500 : 0x1p60;
  const double factor = a.dtype() == ir::kFloat64 ? 0x1p700 : 0x1p90;
  const Value larger = maximum(abs(a), abs(b));
  const Value scale = where(larger > limit, 1 / factor,
                            where(larger < 1 / limit, create_scalar_like(a, factor), 1));
  const Value length = sqrt(a * scale * (a * scale) + b * scale * (b * scale)) / scale;
  return where(equal(abs(a), HUGE_VAL) | equal(abs(b), HUGE_VAL), HUGE_VAL, length);
}

Value convert_pow(Context node) {
  const Value base = node.get_promoted_operand();
  const Value exponent =
      node.get_promoted_operand(node.has_argument("exponent") ? "exponent" : "other");
  const auto uniform = get_splat_value(node.graph(), exponent.id());
  if (uniform && base.dtype().is_float() && exponent.rank() == 0) {
    // sqrt differs from pow at -0 and -inf. PyTorch's float16 kernel always calls pow.
    if (std::abs(uniform->to_double()) == 0.5 && node.get_promoted_dtype() != ir::kFloat16) {
      return uniform->to_double() > 0 ? sqrt(base) : 1 / sqrt(base);
    }
    if (uniform->to_double() == -1) return 1 / base;
    if (uniform->to_double() == -2) return 1 / (base * base);
  }
  return power(base, exponent);
}

void add_logical_converters(ConverterTable& table) {
  for (const auto& [name, op] : kLogic) {
    table.add_converter(
        fmt::format("bitwise_{0}.Tensor bitwise_{0}.Scalar python.{0}.number", name),
        [op = op](Context n) { return apply_binary(op, n.get_operand(), n.get_operand("other")); });
    table.add_converter(fmt::format("logical_{}", name), [op = op](Context n) {
      return apply_binary(op, n.get_tensor("self", ir::kBool), n.get_tensor("other", ir::kBool));
    });
  }
  table.add_converter("bitwise_not", [](Context n) { return ~n.get_operand(); });
  table.add_converter("logical_not python.sym_not.number python.not.number",
                      [](Context n) { return ~n.get_tensor("self", ir::kBool); });
  for (const auto& [name, compare] : kComparisons) {
    table.add_converter(fmt::format("{0}.Tensor {0}.Scalar python.{0}.number", name),
                        [compare = compare](Context n) {
                          // Rounding a number to a 16-bit type decides whether it equals an
                          // element.
                          const DType dtype = n.get_promoted_dtype().is_bool()
                                                  ? ir::kInt32
                                                  : n.get_promoted_dtype();
                          return compare(promote_to_compute_type(n.get_tensor("self", dtype)),
                                         promote_to_compute_type(n.get_tensor("other", dtype)));
                        });
  }
  table.add_converter("isnan",
                      [](Context n) { return is_nan(promote_to_compute_type(n.get_tensor())); });
  table.add_converter("isinf", [](Context n) {
    const Value x = promote_to_compute_type(n.get_tensor());
    return equal(abs(x.dtype().is_float() ? x : cast(x, ir::kFloat32)), HUGE_VAL);
  });
  table.add_converter(
      "signbit", [](Context n) { return has_sign_bit(promote_to_compute_type(n.get_tensor())); });
  table.add_converter("where.self", [](Context n) {
    return where(n.get_tensor("condition", ir::kBool), n.get_operand(), n.get_operand("other"));
  });
}

void add_activation_converters(ConverterTable& table) {
  table.add_converter("clamp", create_clamp_converter("min", "max", get_scalar_bound));
  table.add_converter("clamp.Tensor", create_clamp_converter("min", "max", get_tensor_bound));
  table.add_converter("hardtanh", create_clamp_converter("min_val", "max_val", get_scalar_bound));
  table.add_converter("threshold", [](Context n) {
    return where(n.get_operand() <= n.get_operand("threshold"), n.get_operand("value"),
                 n.get_operand());
  });
  table.add_converter("elu", [](Context n) {
    return elu(n.get_operand(), n.get_float("alpha"), 1 / n.get_float("input_scale")) *
           n.get_float("scale");
  });
  table.add_converter("gelu", [](Context n) {
    return n.get_string("approximate") == "tanh" ? gelu_tanh(n.get_operand())
                                                 : gelu(n.get_operand());
  });
  table.add_converter("leaky_relu", [](Context n) {
    return leaky_relu(n.get_operand(), n.get_operand("negative_slope"));
  });
}

}  // namespace

void add_elementwise_converters(ConverterTable& table) {
  for (const auto& [names, op] : kUnary) {
    table.add_converter(names, [op = op](Context n) { return apply_op(op, {n.get_operand()}); });
  }
  for (const auto& [names, function] : kComposed) {
    table.add_converter(
        names, [function = function](Context n) { return function(n.get_promoted_operand()); });
  }
  for (const auto& [names, op] : kArithmetic) {
    table.add_converter(names, [op = op](Context n) {
      return apply_binary(op, n.get_promoted_operand(), n.get_promoted_operand("other"));
    });
  }
  table.add_converter("add.Tensor add.Scalar python.add.number",
                      [](Context n) { return n.get_promoted_operand() + get_scaled_other(n); });
  table.add_converter("sub.Tensor sub.Scalar python.sub.number",
                      [](Context n) { return n.get_promoted_operand() - get_scaled_other(n); });
  table.add_converter("mul.Tensor mul.Scalar python.mul.number",
                      [](Context n) { return n.get_promoted_operand() * get_factor(n); });
  table.add_converter(
      "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor true_divide.Scalar "
      "python.truediv.number",
      [](Context n) {
        return convert_div(n, n.has_argument("rounding_mode") ? n.get_string("rounding_mode") : "");
      });
  table.add_converter("floor_divide", [](Context n) { return convert_div(n, "floor"); });
  table.add_converter("fmod.Tensor fmod.Scalar", [](Context n) {
    return apply_binary(kRem, n.get_promoted_operand(),
                        check_divisor(n.get_promoted_operand("other")));
  });
  table.add_converter("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
                      convert_remainder);
  table.add_converter("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar python.pow.number",
                      convert_pow);
  table.add_converter("atan2", [](Context n) {
    return atan2(n.get_promoted_operand(), n.get_promoted_operand("other"));
  });
  table.add_converter("hypot", [](Context n) {
    return compute_hypotenuse(n.get_promoted_operand(), n.get_promoted_operand("other"));
  });
  table.add_converter("copysign.Tensor copysign.Scalar",
                      [](Context n) { return copy_sign(n.get_operand(), n.get_operand("other")); });
  for (const auto& [name, op] : {std::pair("fmax", kMax), std::pair("fmin", kMin)}) {
    table.add_converter(name, [op = op](Context n) {
      const Value a = n.get_promoted_operand();
      const Value b = n.get_promoted_operand("other");
      return where(is_nan(a), b, where(is_nan(b), a, apply_binary(op, a, b)));
    });
  }
  for (const auto& [name, op] :
       {std::pair("ceil", kCeil), std::pair("floor", kFloor), std::pair("round", kRound)}) {
    table.add_converter(fmt::format("{0} python.{0}.number", name), [op = op](Context n) {
      return round_if_float(op, promote_to_compute_type(n.get_tensor()));
    });
  }
  table.add_converter("round.decimals", [](Context n) {
    const double scale = std::pow(10, std::abs(n.get_float("decimals")));
    return n.get_float("decimals") < 0 ? round_if_float(kRound, n.get_operand() / scale) * scale
                                       : round_if_float(kRound, n.get_operand() * scale) / scale;
  });
  table.add_converter("trunc", [](Context n) { return round_toward_zero(n.get_operand()); });
  add_logical_converters(table);
  add_activation_converters(table);
}

}  // namespace tensmith::aten
