#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace tensmith::records {

// Bad data or a bad option. It reaches Python as a ValueError.
using BadInput = std::invalid_argument;

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void throw_bad_input(
    fmt::format_string<const Arguments&...> message, const Arguments&... arguments) {
  throw BadInput(fmt::format(message, arguments...));
}

}  // namespace tensmith::records
