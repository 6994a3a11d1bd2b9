// Catches C++ exceptions at the C boundary, and stores them in the thread's error slot.
#pragma once

#include <tensmith/ffi/error.h>

#include <new>
#include <stdexcept>
#include <system_error>

namespace tensmith::ffi::detail {

inline const char* get_error_kind(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "MemoryError";
  if (dynamic_cast<const std::out_of_range*>(&error)) return "IndexError";
  if (dynamic_cast<const std::overflow_error*>(&error)) return "OverflowError";
  if (dynamic_cast<const std::system_error*>(&error)) return "OSError";
  if (dynamic_cast<const std::invalid_argument*>(&error) ||
      dynamic_cast<const std::domain_error*>(&error) ||
      dynamic_cast<const std::length_error*>(&error) ||
      dynamic_cast<const std::range_error*>(&error)) {
    return "ValueError";
  }
  return "RuntimeError";
}

inline int raise(Error error, const TensmithFrame& frame) {
  error.add_frame(frame);
  return tensmith_ffi_raise_error(error.handle());
}

[[gnu::cold, gnu::noinline]] inline int raise(const std::exception& error,
                                              const TensmithFrame& frame) {
  if (const auto* ffi_error = dynamic_cast<const Error*>(&error)) return raise(*ffi_error, frame);
  return raise(Error(get_error_kind(error), error.what(), {}), frame);
}

// Runs `body` and returns a status. `frame` is appended to the traceback of its exception.
template <class Body>
[[gnu::always_inline]] inline int guard(const Body& body, const TensmithFrame& frame = {}) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    return raise(error, frame);
  } catch (...) {
    // A foreign exception is pthread_exit's forced unwind, as when Python ends a daemon thread.
    if (!std::current_exception()) throw;
    return raise(
        Error("RuntimeError", "C++ threw an exception not derived from std::exception", {}), frame);
  }
}

// Like guard, for a `body` that returns a pointer. Returns null on failure.
template <class Body>
auto guard_pointer(const Body& body) {
  decltype(body()) result = nullptr;
  guard([&] { result = body(); });
  return result;
}

}  // namespace tensmith::ffi::detail
