// Op definitions: shape inference, and conversion of arguments to kernel parameters.
#include <tensmith/op.h>

#include "problems.h"

namespace mamba {
namespace {

using op::Context;
using op::Input;
using op::Output;
using op::Type;
using MaybeType = const std::optional<Type>&;
using MaybeInput = std::optional<Input>;

const float* get_floats(MaybeInput tensor) { return tensor ? tensor->data<float>() : nullptr; }

void require_floats(MaybeType actual, const op::Shape& shape, const char* message) {
  if (actual) op::require_type(*actual, {op::kFloat32, shape}, message);
}

Type infer_norm(const Type& x, const Type& weight, MaybeType bias, double eps) {
  require_floats(x, x.shape, "x must be float32");
  require_floats(weight, {x.extent(-1)}, "weight must be float32[width], as x is [..., width]");
  require_floats(bias, weight.shape, "bias must have the type of weight");
  op::require(eps >= 0, "eps cannot be negative");
  return x;
}

std::array<Type, 2> infer_add_norm(const Type& x, const Type& residual, const Type& weight,
                                   MaybeType bias, double eps) {
  const Type y = infer_norm(x, weight, bias, eps);
  require_floats(residual, x.shape, "residual must have the type of x");
  return {y, y};
}

Norm make_norm_problem(Input x, Input weight, MaybeInput bias, double eps, Output y,
                       bool subtracts_mean) {
  return {.x = get_floats(x),
          .residual = nullptr,
          .weight = get_floats(weight),
          .bias = get_floats(bias),
          .y = y.data<float>(),
          .sum = nullptr,
          .rows = x.size() / weight.size(),
          .width = weight.size(),
          .eps = static_cast<float>(eps),
          .subtracts_mean = subtracts_mean};
}

template <class Device, bool kSubtractsMean>
void run_norm(const Context& context, Input x, Input weight, MaybeInput bias, double eps,
              Output y) {
  Device::run(context, make_norm_problem(x, weight, bias, eps, y, kSubtractsMean));
}

template <class Device, bool kSubtractsMean>
void run_add_norm(const Context& context, Input x, Input residual, Input weight, MaybeInput bias,
                  double eps, Output y, Output sum) {
  Norm problem = make_norm_problem(x, weight, bias, eps, y, kSubtractsMean);
  problem.residual = get_floats(residual);
  problem.sum = sum.data<float>();
  Device::run(context, problem);
}

Type infer_convolution(const Type& x, const Type& weight, MaybeType bias,
                       std::string_view activation) {
  op::require(x.rank() == 3, "x must be [batch, channels, length]");
  require_floats(x, x.shape, "x must be float32");
  require_floats(weight, {x.extent(1), weight.extent(-1)},
                 "weight must be float32[channels, taps]");
  require_floats(bias, {x.extent(1)}, "bias must be float32[channels]");
  op::require_at_most(1, weight.extent(1), "weight needs at least one tap");
  op::require(activation == "none" || activation == "silu", "activation must be none or silu");
  return x;
}

template <class Device>
void run_convolution(const Context& context, Input x, Input weight, MaybeInput bias,
                     std::string_view activation, Output y) {
  Device::run(context, Convolution{.x = get_floats(x),
                                   .weight = get_floats(weight),
                                   .bias = get_floats(bias),
                                   .y = y.data<float>(),
                                   .batch = x.extent(0),
                                   .channels = x.extent(1),
                                   .length = x.extent(2),
                                   .taps = weight.extent(1),
                                   .applies_silu = activation == "silu"});
}

std::array<Type, 2> infer_scan(const Type& u, const Type& delta, const Type& a, const Type& b,
                               const Type& c, MaybeType d, MaybeType z, MaybeType delta_bias,
                               MaybeType initial_state, bool /*delta_softplus*/) {
  op::require(u.rank() == 3, "u must be [batch, channels, length]");
  const op::Size batch = u.extent(0);
  const op::Size channels = u.extent(1);
  const op::Size states = a.extent(-1);
  const Type state{op::kFloat32, {batch, channels, states}};
  require_floats(u, u.shape, "u must be float32");
  require_floats(delta, u.shape, "delta must have the type of u");
  require_floats(a, {channels, states}, "A must be float32[channels, states]");
  require_floats(b, {batch, states, u.extent(2)}, "B must be float32[batch, states, length]");
  require_floats(c, b.shape, "C must have the type of B");
  require_floats(d, {channels}, "D must be float32[channels]");
  require_floats(z, u.shape, "z must have the type of u");
  require_floats(delta_bias, {channels}, "delta_bias must be float32[channels]");
  require_floats(initial_state, state.shape,
                 "initial_state must be float32[batch, channels, states]");
  return {u, state};
}

template <class Device>
void run_scan(const Context& context, Input u, Input delta, Input a, Input b, Input c, MaybeInput d,
              MaybeInput z, MaybeInput delta_bias, MaybeInput initial_state, bool delta_softplus,
              Output y, Output last_state) {
  Device::run(context, Scan{.u = get_floats(u),
                            .delta = get_floats(delta),
                            .a = get_floats(a),
                            .b = get_floats(b),
                            .c = get_floats(c),
                            .d = get_floats(d),
                            .z = get_floats(z),
                            .delta_bias = get_floats(delta_bias),
                            .initial_state = get_floats(initial_state),
                            .y = y.data<float>(),
                            .last_state = last_state.data<float>(),
                            .batch = u.extent(0),
                            .channels = u.extent(1),
                            .length = u.extent(2),
                            .states = a.extent(1),
                            .applies_softplus = delta_softplus});
}

// The CUDA kernels exist only where there was a compiler for them.
#ifdef TENSMITH_WITH_CUDA
#define KERNELS(name, ...)                            \
  kernel("cpu", name<Cpu __VA_OPT__(, ) __VA_ARGS__>) \
      .kernel("cuda", name<Cuda __VA_OPT__(, ) __VA_ARGS__>)
#else
#define KERNELS(name, ...) kernel("cpu", name<Cpu __VA_OPT__(, ) __VA_ARGS__>)
#endif

void define_ops(op::Library& library) {
  library.define("mamba_ops::rms_norm", infer_norm)
      .doc("x / sqrt(mean(x ** 2) + eps) * weight + bias, along the last axis.")
      .parameters("x", "weight", "bias", {"eps", 1e-5})
      .outputs("y")
      .KERNELS(run_norm, false);
  library.define("mamba_ops::layer_norm", infer_norm)
      .doc("(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis.")
      .parameters("x", "weight", "bias", {"eps", 1e-5})
      .outputs("y")
      .KERNELS(run_norm, true);
  library.define("mamba_ops::add_rms_norm", infer_add_norm)
      .doc("The rms_norm of x + residual, and that sum.")
      .parameters("x", "residual", "weight", "bias", {"eps", 1e-5})
      .outputs("y", "sum")
      .KERNELS(run_add_norm, false);
  library.define("mamba_ops::add_layer_norm", infer_add_norm)
      .doc("The layer_norm of x + residual, and that sum.")
      .parameters("x", "residual", "weight", "bias", {"eps", 1e-5})
      .outputs("y", "sum")
      .KERNELS(run_add_norm, true);
  library.define("mamba_ops::causal_conv1d", infer_convolution)
      .doc(R"(Convolves each channel with its own taps, of which the last meets the present step.

           x is [batch, channels, length], with zeros before its start, and weight is
           [channels, taps]. The activation is "none" or "silu".)")
      .parameters("x", "weight", "bias", {"activation", "none"})
      .outputs("y")
      .KERNELS(run_convolution);
  library.define("mamba_ops::selective_scan", infer_scan)
      .doc(R"(Mamba's recurrence, for each channel.

           With dt = delta + delta_bias, or its softplus, each step sets
           state = exp(dt * A) * state + dt * u * B and y = (state . C + D * u) * silu(z).
           u, delta and z are [batch, channels, length]; A is [channels, states]; B and C are
           [batch, states, length]; the states are [batch, channels, states].)")
      .parameters("u", "delta", "A", "B", "C", "D", "z", "delta_bias", "initial_state",
                  {"delta_softplus", false})
      .outputs("y", "last_state")
      .KERNELS(run_scan);
}

}  // namespace
}  // namespace mamba

TENSMITH_OPS(library) { mamba::define_ops(library); }
