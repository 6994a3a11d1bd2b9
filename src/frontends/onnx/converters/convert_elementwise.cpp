// ONNX's arithmetic, logic and activations.
#include <cmath>

#include "frontends/onnx/converter.h"
#include "ops/core/data_checks.h"
#include "ops/nn/activations.h"

namespace tensmith::onnx {
namespace {

using enum ScalarOp;

constexpr std::pair<const char*, ScalarOp> kScalarOps[] = {
    {"Abs", kAbs},
    {"Acos", kAcos},
    {"Acosh", kAcosh},
    {"Add", kAdd},
    {"And", kAnd},
    {"Asin", kAsin},
    {"Asinh", kAsinh},
    {"Atan", kAtan},
    {"Atanh", kAtanh},
    {"BitwiseAnd", kAnd},
    {"BitwiseNot", kNot},
    {"BitwiseOr", kOr},
    {"BitwiseXor", kXor},
    {"Ceil", kCeil},
    {"Cos", kCos},
    {"Cosh", kCosh},
    {"Equal", kEqual},
    {"Erf", kErf},
    {"Exp", kExp},
    {"Floor", kFloor},
    {"Less", kLess},
    {"Log", kLog},
    {"LessOrEqual", kLessEqual},
    {"Mul", kMul},
    {"Neg", kNeg},
    {"Not", kNot},
    {"Or", kOr},
    {"Round", kRound},
    {"Sin", kSin},
    {"Sinh", kSinh},
    {"Sqrt", kSqrt},
    {"Sub", kSub},
    {"Tan", kTan},
    {"Tanh", kTanh},
    {"Where", kSelect},
    {"Xor", kXor},
    {"Expm1", kExpm1},
    {"Log1p", kLog1p},
};

constexpr std::pair<const char*, Value (*)(Value)> kUnaryOps[] = {
    {"HardSwish", hard_swish}, {"IsNaN", is_nan}, {"Mish", mish},         {"Relu", relu},
    {"Sigmoid", sigmoid},      {"Sign", sign},    {"Softplus", softplus}, {"Softsign", softsign},
};

Value convert_variadic(Context node, ScalarOp op) {
  const Values inputs = node.get_inputs();
  return std::accumulate(inputs.begin() + 1, inputs.end(), inputs[0],
                         [&](Value a, Value b) { return apply_binary(op, a, b); });
}

Value convert_clip(Context node) {
  Value x = node.get_input(0);
  auto apply_bound = [&](ScalarOp op, const char* name, size_t input_index) {
    if (node.has_attribute(name)) x = apply_binary(op, x, node.get_float(name, 0));
    if (const Value bound = node.get_optional_input(input_index))
      x = apply_binary(op, x, reshape(bound, {}));
  };
  apply_bound(kMax, "min", 1);
  apply_bound(kMin, "max", 2);
  return x;
}

Value convert_is_inf(Context node) {
  const Value x = node.get_input(0);
  Value result = broadcast_to(create_scalar(node.graph(), Scalar{ir::kBool}), x.shape());
  if (node.get_bool("detect_positive", true)) result = result | equal(x, HUGE_VAL);
  if (node.get_bool("detect_negative", true)) result = result | equal(x, -HUGE_VAL);
  return result;
}

Value convert_shrink(Context node) {
  const Value x = node.get_input(0);
  const double threshold = node.get_float("lambd", 0.5);
  const double bias = node.get_float("bias", 0);
  const Value promoted = x.dtype().is_float() ? x : cast(x, ir::kFloat64);
  return cast(where(promoted < -threshold, promoted + bias,
                    where(promoted > threshold, promoted - bias, 0)),
              x.dtype());
}

Value convert_gelu(Context node) {
  const std::string approximation = node.get_string("approximate", "none");
  if (approximation != "none" && approximation != "tanh")
    throw_invalid_input("approximate must be none or tanh, got {:?}", approximation);
  return approximation == "tanh" ? gelu_tanh(node.get_input(0)) : gelu(node.get_input(0));
}

Value convert_swish(Context node) {
  return node.get_input(0) * sigmoid(node.get_input(0) * node.get_float("alpha", 1));
}

void add_activation_converters(ConverterTable& table) {
  table["Celu"] = [](Context n) {
    return elu(n.get_input(0), n.get_float("alpha", 1), n.get_float("alpha", 1));
  };
  table["Clip"] = convert_clip;
  table["Elu"] = [](Context n) { return elu(n.get_input(0), n.get_float("alpha", 1)); };
  table["GeGLU"] = [](Context n) { return convert_gelu(n) * n.get_input(1); };
  table["Gelu"] = convert_gelu;
  table["HardSigmoid"] = [](Context n) {
    return hard_sigmoid(n.get_input(0), n.get_float("alpha", 0.2F), n.get_float("beta", 0.5));
  };
  table["LeakyRelu"] = [](Context n) {
    return leaky_relu(n.get_input(0), n.get_float("alpha", 0.01F));
  };
  table["PRelu"] = [](Context n) {
    return leaky_relu(n.get_input(0), broadcast_to(n.get_input(1), n.get_input(0).shape()));
  };
  table["Selu"] = [](Context n) {
    return elu(n.get_input(0), n.get_float("alpha", 1.67326319F)) *
           n.get_float("gamma", 1.05070102F);
  };
  table["Shrink"] = convert_shrink;
  table["SwiGLU"] = [](Context n) { return convert_swish(n) * n.get_input(1); };
  table["Swish"] = convert_swish;
  table["ThresholdedRelu"] = [](Context n) {
    return where(n.get_input(0) > n.get_float("alpha", 1), n.get_input(0), 0);
  };
}

}  // namespace

void add_elementwise_converters(ConverterTable& table) {
  for (const auto& [name, op] : kScalarOps) {
    table[name] = [op = op](Context n) {
      return ops::apply_op(
          op, map(iota_vector(0, get_op_info(op).arity), [&](int i) { return n.get_input(i); }));
    };
  }
  for (const auto& [name, function] : kUnaryOps) {
    table[name] = [function = function](Context n) { return function(n.get_input(0)); };
  }
  table["BitShift"] = [](Context n) {
    const auto& direction = n.get_attribute<std::string>("direction");
    if (direction != "LEFT" && direction != "RIGHT")
      throw_invalid_input(R"(direction is {:?}, but must be "LEFT" or "RIGHT")", direction);
    return apply_binary(direction == "LEFT" ? kShiftLeft : kShiftRight, n.get_input(0),
                        n.get_input(1));
  };
  table["Div"] = [](Context n) {
    require_nonzero_divisor(n.get_input(1));
    return n.get_input(0) / n.get_input(1);
  };
  table["Greater"] = [](Context n) { return n.get_input(0) > n.get_input(1); };
  table["GreaterOrEqual"] = [](Context n) { return n.get_input(0) >= n.get_input(1); };
  table["IsInf"] = convert_is_inf;
  table["Max"] = [](Context n) { return convert_variadic(n, kMax); };
  table["Mean"] = [](Context n) { return convert_variadic(n, kAdd) / n.get_inputs().size(); };
  table["Min"] = [](Context n) { return convert_variadic(n, kMin); };
  table["Mod"] = [](Context n) {
    require_nonzero_divisor(n.get_input(1));
    return n.get_bool("fmod", false) ? apply_binary(kRem, n.get_input(0), n.get_input(1))
                                     : modulo(n.get_input(0), n.get_input(1));
  };
  table["Pow"] = [](Context n) { return power(n.get_input(0), n.get_input(1)); };
  table["Reciprocal"] = [](Context n) { return 1 / n.get_input(0); };
  table["Sum"] = [](Context n) { return convert_variadic(n, kAdd); };
  add_activation_converters(table);
}

}  // namespace tensmith::onnx
