// Calls between tensmith and apache-tvm-ffi. Each side keeps its own objects and its own error
// slot, so both can share a process; values are converted at the boundary, tensors without a copy.
#pragma once

#include <tensmith/ffi/function.h>

#include "tvm_runtime.h"

namespace tensmith::ffi::tvm {

// Creates a Function from a library's `__tvm_ffi_<name>` symbol.
[[nodiscard]] Function wrap_entry_point(const std::string& name, void* address);

}  // namespace tensmith::ffi::tvm
