#include "runtime/exports/roofline_probe.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "runtime/core/throw_error.h"
#include "runtime/loader/shared_pools.h"

namespace tensmith::runtime {
namespace {

// Enough independent accumulators to hide FMA latency, and few enough for 16 registers.
constexpr int kAccumulators = 12;

struct alignas(64) Block {
  float numbers[kAccumulators * 16];
};

// Each thread reads its blocks `repeats` times, or runs FMAs if `blocks` is null.
struct Probe {
  const Block* blocks = nullptr;
  int64_t blocks_per_thread = 0;
  int64_t repeats = 0;
};

template <int Bytes>
using VectorOf [[gnu::vector_size(Bytes)]] = float;

template <typename Vector>
[[gnu::always_inline]] inline void run_probe(const void* arguments, int64_t begin, int64_t end) {
  const Probe probe = *static_cast<const Probe*>(arguments);
  static const volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector accumulators[kAccumulators];
  for (Vector& accumulator : accumulators) accumulator = Vector{} + opaque;
  for (int64_t task = begin; task < end; ++task) {
    for (int64_t i = 0; probe.blocks == nullptr && i < probe.repeats; ++i) {
#pragma GCC unroll 12
      for (Vector& accumulator : accumulators) accumulator = accumulator * half + half;
    }
    for (int64_t i = 0; probe.blocks != nullptr && i < probe.repeats; ++i) {
      const Block* thread_blocks = probe.blocks + task * probe.blocks_per_thread;
      const auto* last = reinterpret_cast<const Vector*>(thread_blocks + probe.blocks_per_thread);
      for (const auto* next = reinterpret_cast<const Vector*>(thread_blocks); next != last;) {
#pragma GCC unroll 12
        for (Vector& accumulator : accumulators) accumulator += *next++;
      }
    }
  }
#pragma GCC unroll 12
  for (const Vector accumulator : accumulators) [[maybe_unused]]
    const volatile Vector sink = accumulator;
}

struct ProbeKernel {
  TensmithKernel kernel;
  int lanes;
};

void run_probe_128(const void* arguments, int64_t begin, int64_t end, void* /*scratch*/) {
  run_probe<VectorOf<16>>(arguments, begin, end);
}

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void run_probe_256(const void* arguments, int64_t begin, int64_t end,
                                               void* /*scratch*/) {
  run_probe<VectorOf<32>>(arguments, begin, end);
}

[[gnu::target("avx512f,fma")]] void run_probe_512(const void* arguments, int64_t begin, int64_t end,
                                                  void* /*scratch*/) {
  run_probe<VectorOf<64>>(arguments, begin, end);
}
#endif

ProbeKernel select_widest_kernel() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return {run_probe_512, 16};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return {run_probe_256, 8};
#endif
  return {run_probe_128, 4};
}

int require_thread_count(int threads) {
  Error error;
  const int size = ThreadPool::resolve_thread_count(threads, error);
  if (size == 0) throw_error(error);
  return size;
}

double measure_min_seconds(const Probe& probe, int threads) {
  constexpr int kAttempts = 12;
  const std::shared_ptr<ThreadPool> pool = get_shared_pool(threads);
  ThreadPool::Lease lease(*pool);
  auto min_duration = std::chrono::duration<double>::max();
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    lease.run({.kernel = select_widest_kernel().kernel, .arguments = &probe, .tasks = threads}, {});
    min_duration =
        std::min<decltype(min_duration)>(min_duration, std::chrono::steady_clock::now() - start);
  }
  return min_duration.count();
}

}  // namespace

double measure_peak_flops(int threads) {
  threads = require_thread_count(threads);
  const Probe probe{.repeats = 1'000'000};
  const double operations = 2.0 * kAccumulators * select_widest_kernel().lanes * threads;
  return operations * static_cast<double>(probe.repeats) / measure_min_seconds(probe, threads);
}

double measure_peak_bandwidth(int threads, int64_t bytes) {
  // kMaxBytes exceeds every cache; kMinBytesPerThread amortizes the launch overhead.
  constexpr int64_t kMaxBytes = int64_t{512} << 20U;
  constexpr int64_t kMinBytesPerThread = int64_t{32} << 20U;
  constexpr auto kBlockBytes = static_cast<int64_t>(sizeof(Block));
  threads = require_thread_count(threads);
  const int64_t block_count =
      std::max<int64_t>(std::min(bytes, kMaxBytes) / threads / kBlockBytes, 1);
  const std::vector<Block> blocks(block_count * threads, Block{{1}});
  const Probe probe{blocks.data(), block_count,
                    kMinBytesPerThread / (block_count * kBlockBytes) + 1};
  return static_cast<double>(block_count * threads * kBlockBytes * probe.repeats) /
         measure_min_seconds(probe, threads);
}

}  // namespace tensmith::runtime
