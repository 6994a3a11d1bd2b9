#pragma once

#include <tensmith/ffi.h>

namespace tensmith::ffi {

// "Kind: message" of the Error that `body` throws.
template <class Body>
std::string capture_error(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.kind() + ": " + error.message();
  }
  return "no error";
}

template <class Body>
std::string capture_error_kind(const Body& body) {
  const std::string error = capture_error(body);
  return error.substr(0, error.find(':'));
}

}  // namespace tensmith::ffi
