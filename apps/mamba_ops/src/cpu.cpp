// The CPU kernels: plain loops for the compiler to vectorize.
#include <algorithm>
#include <vector>

#include "cpu_math.h"
#include "problems.h"

// Function multiversioning: the dynamic loader selects the best of three x86-64 builds.
#ifdef __x86_64__
#define FOR_EACH_CPU [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define FOR_EACH_CPU
#endif

namespace mamba {
namespace {

constexpr int64_t kLanes = 16;

[[gnu::always_inline]] inline float reduce_lanes(const float* lanes) {
  float four[4];
#pragma omp simd
  for (int64_t j = 0; j < 4; ++j)
    four[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12]);
  return (four[0] + four[1]) + (four[2] + four[3]);
}

struct Sums {
  float values;
  float squares;
};

// Sums of x - origin and its square. Four accumulator vectors hide the addition latency.
[[gnu::always_inline]] inline Sums compute_shifted_sums(const float* x, int64_t count,
                                                        float origin) {
  float values[4][kLanes] = {};
  float squares[4][kLanes] = {};
  auto add = [&](int part, int64_t offset) __attribute__((always_inline)) {
#pragma omp simd
    for (int64_t j = 0; j < kLanes; ++j) {
      const float value = x[offset + j] - origin;
      values[part][j] += value;
      squares[part][j] += value * value;
    }
  };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) add(part, i + part * kLanes);
  }
  for (; i + kLanes <= count; i += kLanes) add(0, i);
#pragma omp simd
  for (int64_t j = 0; j < kLanes; ++j) {
    values[0][j] = (values[0][j] + values[1][j]) + (values[2][j] + values[3][j]);
    squares[0][j] = (squares[0][j] + squares[1][j]) + (squares[2][j] + squares[3][j]);
  }
  Sums sums{reduce_lanes(values[0]), reduce_lanes(squares[0])};
  for (; i < count; ++i) {
    sums.values += x[i] - origin;
    sums.squares += (x[i] - origin) * (x[i] - origin);
  }
  return sums;
}

struct Moments {
  float mean;
  float variance;
};

// Shifted one-pass mean and variance. If the error of the estimated mean exceeds the standard
// deviation, cancellation loses precision, so a second pass uses the corrected mean.
[[gnu::always_inline]] inline Moments compute_moments(const float* x, int64_t count,
                                                      float inverse_count) {
  float mean = count >= kLanes ? reduce_lanes(x) / kLanes : x[0];
  for (bool is_last = false;; is_last = true) {
    const Sums sums = compute_shifted_sums(x, count, mean);
    const float mean_error = sums.values * inverse_count;
    const float variance = sums.squares * inverse_count - mean_error * mean_error;
    mean += mean_error;
    if (is_last || mean_error * mean_error <= variance) return {mean, variance < 0 ? 0 : variance};
  }
}

// Calls body(i) for each element of a row, while prefetching `prefetch_row`.
template <class Body>
[[gnu::always_inline]] inline void for_each_in_row(int64_t count, const float* prefetch_row,
                                                   const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    __builtin_prefetch(prefetch_row + i);
#pragma omp simd
    for (int64_t j = 0; j < kLanes; ++j) body(i + j);
  }
  for (; i < count; ++i) body(i);
}

FOR_EACH_CPU void normalize_rows(const Norm& p, int64_t begin, int64_t end) {
  const int64_t width = p.width;
  const float inverse_count = 1 / static_cast<float>(width);
  const float* weight = p.weight;
  const float* bias = p.bias;
  for (int64_t start = begin * width; start < end * width; start += width) {
    const float* x = p.x + start;
    const float* next = x + width;
    float* y = p.y + start;
    if (p.residual != nullptr) {
      const float* residual = p.residual + start;
      float* sum = p.sum + start;
      for_each_in_row(width, y, [=](int64_t i) { sum[i] = x[i] + residual[i]; });
      x = sum;
    }
    const Moments moments =
        p.subtracts_mean ? compute_moments(x, width, inverse_count)
                         : Moments{0, compute_shifted_sums(x, width, 0).squares * inverse_count};
    const float mean = moments.mean;
    const float scale = 1 / std::sqrt(moments.variance + p.eps);
    if (bias != nullptr) {
      for_each_in_row(width, next,
                      [=](int64_t i) { y[i] = (x[i] - mean) * scale * weight[i] + bias[i]; });
    } else {
      for_each_in_row(width, next, [=](int64_t i) { y[i] = (x[i] - mean) * scale * weight[i]; });
    }
  }
}

// Accumulates kTaps taps over steps that need no padding. The last tap multiplies x[t].
template <int kTaps>
[[gnu::always_inline]] inline void add_taps(const float* x, const float* taps, float* y,
                                            int64_t begin, int64_t end, const auto& get_initial) {
#pragma omp simd
  for (int64_t t = begin; t < end; ++t) {
    float total = get_initial(t);
    for (int k = 0; k < kTaps; ++k) total += taps[k] * x[t + k + 1 - kTaps];
    y[t] = total;
  }
}

// A row is one channel of one sequence.
FOR_EACH_CPU void convolve_rows(const Convolution& p, int64_t begin, int64_t end) {
  constexpr int kTapUnroll = 4;
  const int64_t length = p.length;
  const int64_t taps = p.taps;
  const int64_t head = std::min(taps - 1, length);  // The steps that read the left padding.
  for (int64_t row = begin, channel = begin % p.channels; row < end; ++row) {
    const float* x = p.x + row * length;
    float* y = p.y + row * length;
    const float* weight = p.weight + channel * taps;
    const float bias = p.bias != nullptr ? p.bias[channel] : 0;
    channel = channel + 1 < p.channels ? channel + 1 : 0;
    for (int64_t t = 0; t < head; ++t) {
      float total = bias;
      for (int64_t delay = 0; delay <= t; ++delay) total += weight[taps - 1 - delay] * x[t - delay];
      y[t] = total;
    }
    if (head == length) continue;
    auto get_bias = [=](int64_t) { return bias; };
    auto get_partial_sum = [=](int64_t t) { return y[t]; };
    int64_t remaining_taps = taps;
    if (remaining_taps >= kTapUnroll) {
      add_taps<kTapUnroll>(x, weight + (remaining_taps -= kTapUnroll), y, head, length, get_bias);
    } else {
      add_taps<1>(x, weight + --remaining_taps, y, head, length, get_bias);
    }
    for (; remaining_taps > 0; --remaining_taps)
      add_taps<1>(x - (taps - remaining_taps), weight + remaining_taps - 1, y, head, length,
                  get_partial_sum);
  }
  if (!p.applies_silu) return;
  float* y = p.y;
#pragma omp simd
  for (int64_t i = begin * length; i < end * length; ++i) y[i] = silu(y[i]);
}

// Time is sequential, so this vectorizes over channels. A task is kLanes channels of one sequence,
// processed in cache-sized chunks of time steps.
FOR_EACH_CPU void scan_groups(const Scan& p, int64_t begin, int64_t end, float* scratch) {
  constexpr int64_t kTimeChunk = 64;
  const int64_t length = p.length;
  const int64_t states = p.states;
  const int64_t groups = (p.channels + kLanes - 1) / kLanes;
  float* a = scratch;  // Both are [states, lanes].
  float* state = scratch + states * kLanes;
  alignas(64) float step[kTimeChunk][kLanes] = {};
  alignas(64) float u_tile[kTimeChunk][kLanes] = {};
  alignas(64) float y_tile[kTimeChunk][kLanes];
  alignas(64) float skip[kLanes] = {};

  for (int64_t task = begin; task < end; ++task) {
    const int64_t sequence = task / groups;
    const int64_t channel = task % groups * kLanes;
    const int64_t row = sequence * p.channels + channel;
    const int64_t lanes = std::min(kLanes, p.channels - channel);
    if (p.d != nullptr) std::copy_n(p.d + channel, lanes, skip);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      for (int64_t n = 0; n < states; ++n) {
        a[n * kLanes + lane] = p.a[(channel + lane) * states + n];
        state[n * kLanes + lane] =
            p.initial_state != nullptr ? p.initial_state[(row + lane) * states + n] : 0;
      }
    }

    for (int64_t start = 0; start < length; start += kTimeChunk) {
      const int64_t count = std::min(kTimeChunk, length - start);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const int64_t offset = (row + lane) * length + start;
        const float bias = p.delta_bias != nullptr ? p.delta_bias[channel + lane] : 0;
        for (int64_t t = 0; t < count; ++t) {
          step[t][lane] = p.delta[offset + t] + bias;
          u_tile[t][lane] = p.u[offset + t];
        }
      }

      const float* b = p.b + sequence * states * length + start;
      const float* c = p.c + sequence * states * length + start;
      for (int64_t t = 0; t < count; ++t) {
        float* dt = step[t];
        if (p.applies_softplus) {
#pragma omp simd
          for (int64_t lane = 0; lane < kLanes; ++lane) dt[lane] = softplus(dt[lane]);
        }
        float input[kLanes];
        float total[kLanes] = {};
#pragma omp simd
        for (int64_t lane = 0; lane < kLanes; ++lane) input[lane] = dt[lane] * u_tile[t][lane];
        for (int64_t n = 0; n < states; ++n) {
          const float b_value = b[n * length + t];
          const float c_value = c[n * length + t];
          float* h = state + n * kLanes;
#pragma omp simd
          for (int64_t lane = 0; lane < kLanes; ++lane) {
            h[lane] =
                approximate_exp(dt[lane] * a[n * kLanes + lane]) * h[lane] + b_value * input[lane];
            total[lane] += c_value * h[lane];
          }
        }
        if (p.d != nullptr) {
#pragma omp simd
          for (int64_t lane = 0; lane < kLanes; ++lane) total[lane] += skip[lane] * u_tile[t][lane];
        }
        std::copy_n(total, kLanes, y_tile[t]);
      }

      for (int64_t lane = 0; lane < lanes; ++lane) {
        float* y = p.y + (row + lane) * length + start;
        for (int64_t t = 0; t < count; ++t) y[t] = y_tile[t][lane];
      }
    }

    // Over all the task's rows at once, so that even a single step fills vectors.
    if (p.z != nullptr) {
      float* y = p.y + row * length;
      const float* z = p.z + row * length;
#pragma omp simd
      for (int64_t i = 0; i < lanes * length; ++i) y[i] *= silu(z[i]);
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      for (int64_t n = 0; n < states; ++n)
        p.last_state[(row + lane) * states + n] = state[n * kLanes + lane];
    }
  }
}

}  // namespace

void Cpu::run(const op::Context& context, const Norm& norm) {
  context.parallel_for(norm.rows, norm.width / 3 + 40,
                       [&](int64_t begin, int64_t end) { normalize_rows(norm, begin, end); });
}

void Cpu::run(const op::Context& context, const Convolution& convolution) {
  // Few enough rows that they are still in the cache for the activation.
  const int64_t row_block = std::max<int64_t>(4096 / convolution.length, 1);
  context.parallel_for(convolution.batch * convolution.channels, convolution.length + 20,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t row = begin; row < end; row += row_block)
                           convolve_rows(convolution, row, std::min(row + row_block, end));
                       });
}

void Cpu::run(const op::Context& context, const Scan& scan) {
  const int64_t groups = (scan.channels + kLanes - 1) / kLanes;
  const int64_t cycles = (scan.length + 4) * (scan.states + 8) * 10;
  context.parallel_for(scan.batch * groups, cycles, [&](int64_t begin, int64_t end) {
    struct alignas(64) Lanes {
      float each[kLanes];
    };
    std::vector<Lanes> scratch(2 * scan.states);
    scan_groups(scan, begin, end, reinterpret_cast<float*>(scratch.data()));
  });
}

}  // namespace mamba
