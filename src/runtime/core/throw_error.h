// For the runtime library only: the core's own sources are also compiled without exceptions.
#pragma once

#include <tensmith/ffi/error.h>

#include <string>

#include "runtime/core/error.h"

namespace tensmith::runtime {

[[noreturn]] inline void throw_error(const Error& error, const std::string& context = "") {
  throw ffi::Error(error.kind(), context + error.message(), {});
}

}  // namespace tensmith::runtime
