// The subset of the CUDA runtime that the example's kernels use, on the GPU simulator.
#pragma once

// clang-format off: blocks.h defines SIMULATED_DRIVER, so it must come second.
#include "device_language.h"
#include "blocks.h"
// clang-format on

inline struct {
  unsigned x;
} gridDim;

inline float read_lane(float value, unsigned lane) {
  std::memcpy(&value, simulator_exchange(&value, sizeof value) + lane * kWarpSlotBytes,
              sizeof value);
  return value;
}
#define __shfl_sync(mask, value, lane) read_lane(value, lane)  // NOLINT: CUDA's name.
#define __shfl_up_sync(mask, value, distance)                  /* NOLINT */ \
  read_lane(value,                                                          \
            threadIdx.x % 32 - (static_cast<int>(threadIdx.x % 32) < (distance) ? 0 : (distance)))

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess };
inline const char* cudaGetErrorString(cudaError_t /*error*/) { return ""; }

// Runs at most three blocks, to exercise the kernels' grid-stride loops.
template <class Problem>
cudaError_t cudaLaunchKernel(void (*kernel)(Problem), unsigned blocks, unsigned threads,
                             void** arguments, size_t /*shared*/, cudaStream_t /*stream*/) {
  void (*start)(void (*)(Problem), const Problem*) = [](auto run, auto* problem) { run(*problem); };
  gridDim.x = std::min(blocks, 3U);
  simulator::Blocks::instance().run(
      reinterpret_cast<void*>(start), gridDim.x, threads,
      {reinterpret_cast<int64_t>(kernel), reinterpret_cast<int64_t>(arguments[0])});
  return cudaSuccess;
}
