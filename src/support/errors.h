// The compiler's exception types. The driver maps each to a Python exception.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace tensmith {

// The model or an option is invalid.
struct InvalidInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The model is valid, but uses an unsupported feature.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An internal invariant was violated.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

template <typename... Args>
[[noreturn]] void throw_invalid_input(fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidInput(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void throw_unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw Unsupported(fmt::format(format, std::forward<Args>(args)...));
}

// `format` states the invariant. The arguments are evaluated even when it holds.
template <typename... Args>
void internal_assert(bool invariant, fmt::format_string<Args...> format, Args&&... args) {
  if (invariant) return;
  throw InternalError("assertion failed: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tensmith
