// Lets a host compiler build the CUDA source that tensmith emits. The simulated driver runs each
// thread of a block as a fiber, and switches between them at synchronization points.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA's functions are global.

#include <cstdint>
#include <cstring>

extern "C" {
struct Position {
  unsigned x;
};
extern Position blockIdx;
extern Position threadIdx;
void simulator_barrier();
// Publishes a value to the warp. Returns all 32, each in `kWarpSlotBytes`, after a warp sync.
const char* simulator_exchange(const void* value, size_t bytes);
}
constexpr size_t kWarpSlotBytes = 32;

#ifndef SIMULATED_DRIVER
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads simulator_barrier

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
#define make_uint2(...) (uint2{__VA_ARGS__})
#define make_uint4(...) (uint4{__VA_ARGS__})
#define __uint_as_float(x) __builtin_bit_cast(float, static_cast<unsigned>(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, static_cast<float>(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)

inline float half_to_float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
inline uint16_t float_to_half(float x) {
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(x));
}
inline unsigned float_to_tf32(float x) { return (__float_as_uint(x) + 0x1000U) & ~0x1FFFU; }

template <typename T>
T __shfl_xor_sync(unsigned /*mask*/, T value, int distance) {
  const char* all = simulator_exchange(&value, sizeof value);
  std::memcpy(&value, all + (threadIdx.x % 32 ^ distance) * kWarpSlotBytes, sizeof value);
  return value;
}

// The fragments of mma.m16n8k16 and m16n8k8, as the PTX manual lays them out. Lane 4g + t holds
// word t of row g in a0, of row g + 8 in a1, and their words t + 4 in a2 and a3. It holds words t
// and t + 4 of column g in b0 and b1, and columns 2t and 2t + 1 of rows g and g + 8 in c0 to c3.
__attribute__((noinline)) inline void simulate_mma(const char* kind, float* c0, float* c1,
                                                   float* c2, float* c3, uint4 a, uint2 b) {
  const unsigned fragment[] = {a.x, a.y, a.z, a.w, b.x, b.y};
  const char* all = simulator_exchange(fragment, sizeof fragment);
  auto load_register = [&](unsigned group, unsigned position, unsigned slot) {
    return reinterpret_cast<const unsigned*>(all +
                                             (4 * group + position % 4) * kWarpSlotBytes)[slot];
  };
  const bool is_tf32 = std::strstr(kind, "tf32") != nullptr;
  const bool is_bfloat = std::strstr(kind, "bf16") != nullptr;
  auto half = [&](unsigned bits) {
    return is_bfloat ? __uint_as_float(bits << 16U) : half_to_float(bits & 0xFFFFU);
  };
  const unsigned g = threadIdx.x % 32 / 4;
  const unsigned t = threadIdx.x % 4;
  float* const accumulators[] = {c0, c1, c2, c3};
  for (unsigned i = 0; i < 4; ++i) {
    for (unsigned position = 0; position < 8; ++position) {
      const unsigned lhs = load_register(g, position, i / 2 + position / 4 * 2);
      const unsigned rhs = load_register(2 * t + i % 2, position, 4 + position / 4);
      *accumulators[i] += is_tf32 ? __uint_as_float(lhs) * __uint_as_float(rhs)
                                  : half(lhs) * half(rhs) + half(lhs >> 16U) * half(rhs >> 16U);
    }
  }
}
#define MMA(kind, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1) \
  simulate_mma(kind, &c0, &c1, &c2, &c3, uint4{a0, a1, a2, a3}, uint2{b0, b1})
#endif
