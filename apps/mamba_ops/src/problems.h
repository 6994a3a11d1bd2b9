// The kernel parameters of each op. Tensors are row-major, and omitted ones are null.
#pragma once

#include <tensmith/op/kernel.h>

namespace mamba {

namespace op = tensmith::op;

// y = normalize(x + residual) * weight + bias along each row. With a residual, `sum` gets the sum.
struct Norm {
  const float* x;
  const float* residual;
  const float* weight;
  const float* bias;
  float* y;
  float* sum;
  int64_t rows;
  int64_t width;
  float eps;
  bool subtracts_mean;
};

struct Convolution {
  const float* x;       // [batch, channels, length], and so is y.
  const float* weight;  // [channels, taps]
  const float* bias;    // [channels]
  float* y;
  int64_t batch;
  int64_t channels;
  int64_t length;
  int64_t taps;
  bool applies_silu;
};

struct Scan {
  const float* u;  // [batch, channels, length], and so are delta, z and y.
  const float* delta;
  const float* a;  // [channels, states]
  const float* b;  // [batch, states, length], and so is c.
  const float* c;
  const float* d;  // [channels], and so is delta_bias.
  const float* z;
  const float* delta_bias;
  const float* initial_state;  // [batch, channels, states], and so is last_state.
  float* y;
  float* last_state;
  int64_t batch;
  int64_t channels;
  int64_t length;
  int64_t states;
  bool applies_softplus;
};

struct Cpu {
  static void run(const op::Context& context, const Norm& norm);
  static void run(const op::Context& context, const Convolution& convolution);
  static void run(const op::Context& context, const Scan& scan);
};

struct Cuda {
  static void run(const op::Context& context, const Norm& norm);
  static void run(const op::Context& context, const Convolution& convolution);
  static void run(const op::Context& context, const Scan& scan);
};

}  // namespace mamba
