// Estimates the peak memory of one call, for `tensmith check`.
#pragma once

#include <map>

#include "ir/program/program.h"

namespace tensmith::analysis {

// A polynomial byte count: a coefficient for each monomial (sorted names of dynamic sizes). It is
// exact for static shapes, and otherwise an upper bound.
using ByteFormula = std::map<std::vector<std::string>, double>;

struct PeakMemory {
  ByteFormula weights;
  ByteFormula workspace;  // Includes per-thread scratch and control flow buffers.
  ByteFormula outputs;
  ByteFormula total;
};

PeakMemory estimate_peak_memory(const ir::Program& program, int threads);

}  // namespace tensmith::analysis
