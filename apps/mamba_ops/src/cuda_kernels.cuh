// The CUDA kernels. Each takes any number of blocks of kThreads.
#pragma once

#include "problems.h"

namespace mamba {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr unsigned kFullWarpMask = 0xffffffffU;

__device__ inline float apply_silu(float x) { return x / (1 + expf(-x)); }

// Every thread gets the sum over its block.
__device__ inline float reduce_block_sum(float value) {
  __shared__ float by_warp[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kFullWarpMask, value, distance);
  __syncthreads();  // An earlier sum may still be being read.
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  float total = 0;
  for (const float part : by_warp) total += part;
  return total;
}

// A block for each row. A thread reads back only the sums that it wrote.
__global__ void normalize(const Norm p) {
  const auto width = static_cast<float>(p.width);
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const int64_t start = row * p.width;
    const float* x = p.x + start;
    if (p.residual != nullptr) {
      for (int64_t i = threadIdx.x; i < p.width; i += kThreads)
        p.sum[start + i] = x[i] + p.residual[start + i];
      x = p.sum + start;
    }
    float mean = 0;
    if (p.subtracts_mean) {
      for (int64_t i = threadIdx.x; i < p.width; i += kThreads) mean += x[i];
      mean = reduce_block_sum(mean) / width;
    }
    float squared_deviations = 0;
    for (int64_t i = threadIdx.x; i < p.width; i += kThreads)
      squared_deviations += (x[i] - mean) * (x[i] - mean);
    const float scale = 1 / sqrtf(reduce_block_sum(squared_deviations) / width + p.eps);
    for (int64_t i = threadIdx.x; i < p.width; i += kThreads)
      p.y[start + i] = (x[i] - mean) * scale * p.weight[i] + (p.bias != nullptr ? p.bias[i] : 0);
  }
}

// A thread for each element.
__global__ void convolve(const Convolution p) {
  const int64_t count = p.batch * p.channels * p.length;
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) {
    const int64_t time = i % p.length;
    const int64_t channel = i / p.length % p.channels;
    float total = p.bias != nullptr ? p.bias[channel] : 0;
    for (int64_t delay = 0; delay < p.taps && delay <= time; ++delay)
      total += p.weight[(channel + 1) * p.taps - 1 - delay] * p.x[i - delay];
    p.y[i] = p.applies_silu ? apply_silu(total) : total;
  }
}

// One warp per channel of each sequence, and one lane per time step of a chunk. A step is the
// affine map h -> decay * h + drive; these compose, so a five-round warp scan computes them.
// last_state carries each state between chunks, and only the last lane accesses it.
__global__ void scan_warps(const Scan p) {
  constexpr int kWarps = kThreads / kWarp;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const bool is_last_lane = lane == kWarp - 1;
  for (int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp; row < p.batch * p.channels;
       row += int64_t{gridDim.x} * kWarps) {
    const int64_t channel = row % p.channels;
    const int64_t first_state = row / p.channels * p.states;
    float* carry = p.last_state + row * p.states;
    for (int64_t n = 0; is_last_lane && n < p.states; ++n)
      carry[n] = p.initial_state != nullptr ? p.initial_state[row * p.states + n] : 0;

    for (int64_t start = 0; start < p.length; start += kWarp) {
      const int64_t time = start + lane;
      const int64_t offset = row * p.length + time;
      const bool in_bounds = time < p.length;  // Out-of-range lanes apply the identity.
      const float u = in_bounds ? p.u[offset] : 0;
      float dt =
          (in_bounds ? p.delta[offset] : 0) + (p.delta_bias != nullptr ? p.delta_bias[channel] : 0);
      if (p.applies_softplus) dt = fmaxf(dt, 0) + log1pf(expf(-fabsf(dt)));

      float y = p.d != nullptr ? p.d[channel] * u : 0;
      for (int64_t n = 0; n < p.states; ++n) {
        const int64_t bc_offset = (first_state + n) * p.length + time;
        float decay = in_bounds ? expf(dt * p.a[channel * p.states + n]) : 1;
        float drive = in_bounds ? dt * u * p.b[bc_offset] : 0;
        for (int distance = 1; distance < kWarp; distance *= 2) {
          const float earlier_decay = __shfl_up_sync(kFullWarpMask, decay, distance);
          const float earlier_drive = __shfl_up_sync(kFullWarpMask, drive, distance);
          if (lane >= distance) {
            drive += decay * earlier_drive;
            decay *= earlier_decay;
          }
        }
        const float previous_state =
            __shfl_sync(kFullWarpMask, is_last_lane ? carry[n] : 0.0F, kWarp - 1);
        const float state = decay * previous_state + drive;
        if (is_last_lane) carry[n] = state;
        if (in_bounds) y += p.c[bc_offset] * state;
      }
      if (in_bounds) p.y[offset] = p.z != nullptr ? y * apply_silu(p.z[offset]) : y;
    }
  }
}

}  // namespace mamba
