// A kernel's compulsory memory traffic, for the profiler's roofline bound. Each element counts
// once, however often it is read.
#pragma once

#include "ir/program/plan.h"

namespace tensmith::schedule {

// Each element counts once, however often it is read.
struct MemoryTraffic {
  ir::SymInt weight_bytes;
  ir::SymInt data_bytes;  // Read and written.
};

MemoryTraffic compute_memory_traffic(const ir::Graph& graph, const ir::FusionGroup& group);

}  // namespace tensmith::schedule
