// Translates the compiler's exceptions to Python exception types at the FFI boundary.
#pragma once

#include <tensmith/ffi/error.h>

#include <system_error>

#include "support/cancellation.h"
#include "support/errors.h"

namespace tensmith::driver {

inline const char* get_python_exception_name(std::error_code code) {
  if (code == std::errc::no_such_file_or_directory) return "FileNotFoundError";
  if (code == std::errc::permission_denied) return "PermissionError";
  return code == std::errc::is_a_directory ? "IsADirectoryError" : "OSError";
}

template <typename Action>
auto call_with_error_translation(Action action) {
  try {
    return action();
  } catch (const InvalidInput& error) {
    throw ffi::Error("ValueError", error.what(), {});
  } catch (const std::overflow_error& error) {
    throw ffi::Error("ValueError", error.what(), {});
  } catch (const Unsupported& error) {
    throw ffi::Error("NotImplementedError", error.what(), {});
  } catch (const std::system_error& error) {
    throw ffi::Error(get_python_exception_name(error.code()), error.what(), {});
  } catch (const InternalError& error) {
    throw ffi::Error("RuntimeError", error.what(), {});
  }
}

// Like call_with_error_translation, but Ctrl-C cancels `action`. The signal handler's exception
// takes precedence over any resulting compiler error.
template <typename Action>
auto run_compiler(Action action) {
  Cancellation cancellation(ffi::check_interrupt);
  try {
    auto result = call_with_error_translation(action);
    throw_if_cancelled();
    return result;
  } catch (const std::exception&) {
    throw_if_cancelled();
    throw;
  }
}

}  // namespace tensmith::driver
