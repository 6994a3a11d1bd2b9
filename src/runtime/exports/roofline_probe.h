// Roofline probes: peak compute throughput and bandwidth, measured on the model thread pool.
#pragma once

#include <cstdint>

namespace tensmith::runtime {

// float32 FLOP/s, with an FMA counted as two operations.
double measure_peak_flops(int threads);
// Bytes per second when repeatedly reading a working set of `bytes`, which selects the cache level.
double measure_peak_bandwidth(int threads, int64_t bytes);

}  // namespace tensmith::runtime
