// Casts from and to storage-only dtypes, expanded into integer and float32 arithmetic.
#pragma once

#include <span>

#include "ir/loop/loop_ir.h"

namespace tensmith::loop {

// Returns scalar Literal and Compute instructions that cast %0 with a single rounding. They define
// %1, %2, ... in order, and the last is the result. Returns none if the cast is native: between two
// arithmetic dtypes, or between float32 and one of `native_dtypes`. A code generator expands a cast
// as it emits it, so that its peephole optimizations still see one instruction.
StatementBlock expand_cast(DType from, DType to, std::span<const DType> native_dtypes);

}  // namespace tensmith::loop
