// Finds the inefficient kernels of a scheduled program, for `tensmith check`.
#pragma once

#include "ir/program/program.h"

namespace tensmith::analysis {

struct SlowPath {
  std::string nodes;  // The model's nodes that the kernel computes.
  std::string argument_shapes;
  std::string reason;
  double time_fraction;  // Of the model's estimated run time.
};

// Sorted by descending cost. The analysis inspects kernel instructions, so it needs no list of slow
// operators. Dynamic sizes use their size hints.
std::vector<SlowPath> find_slow_paths(const ir::Program& program, int thread_count);

}  // namespace tensmith::analysis
