// CUDA and OpenCL kernels are printed in a common subset of C. A Dialect holds the differences.
#pragma once

#include <span>
#include <string>

#include "codegen/gpu/common/source_writer.h"
#include "ir/loop/loop_ir.h"

namespace tensmith::codegen::gpu {

struct Dialect {
  // Defines i8 to u64, GLOBAL, SHARED, DECLARE_SHARED, KERNEL, BLOCK, THREAD, BARRIER, PREFETCH,
  // GRID_DEPENDENCY_SYNC, make_uint2, make_uint4, multiply_add, and the conversions between bits,
  // halves and floats.
  std::string_view prelude;
  std::string_view float32_suffix;  // Of math library functions.
  // Without raw pointers, each pointer argument is a buffer and a byte offset.
  bool has_raw_pointers;
  // Prints a loop::Collective of kind kReduce.
  std::string (*print_thread_reduction)(SourceWriter& out, const Dialect& dialect,
                                        const loop::Collective& reduction, const std::string& value,
                                        int threads);
};

extern const Dialect kCuda;
extern const Dialect kOpenCl;

// Returns a complete source file. A kernel's parameters are sizes, pointers, then scratch memory.
std::string print_kernels(std::span<const loop::Kernel> kernels, const Dialect& dialect);

}  // namespace tensmith::codegen::gpu
