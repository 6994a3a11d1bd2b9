#pragma once

#include <tensmith/ffi/object.h>

#include <exception>
#include <string>
#include <string_view>

namespace tensmith::ffi {

// As a default argument, returns the caller's source location.
constexpr TensmithFrame here(const char* file = __builtin_FILE(),
                             const char* function = __builtin_FUNCTION(),
                             int line = __builtin_LINE()) {
  return {file, function, line};
}

namespace detail {
inline TensmithText to_text(std::string_view view) { return {view.data(), view.size()}; }
inline std::string_view to_view(TensmithText text) { return {text.data, text.size}; }
}  // namespace detail

// An error that can cross languages. Its kind names the Python exception that it becomes.
//
//   throw Error("ValueError", "the rank must be 2");
class Error : public std::exception {
 public:
  Error(std::string_view kind, std::string_view message, const TensmithFrame& location = here())
      : error_(Adopt{
            tensmith_ffi_error_create(detail::to_text(kind), detail::to_text(message), nullptr)}) {
    add_frame(location);
  }
  explicit Error(Adopt error) noexcept : error_(error) {}
  // There is no move, which would leave an exception without a message.
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  [[nodiscard]] std::string kind() const { return {body().kind.data, body().kind.size}; }
  [[nodiscard]] std::string message() const { return {body().message.data, body().message.size}; }
  [[nodiscard]] const char* what() const noexcept override { return body().message.data; }
  [[nodiscard]] TensmithObject* handle() const noexcept { return error_.handle(); }

  // Extends the traceback outwards.
  void add_frame(const TensmithFrame& frame) noexcept {
    error_ = Object(Adopt{tensmith_ffi_error_with_frame(handle(), &frame)});
  }

 private:
  [[nodiscard]] const TensmithErrorObject& body() const noexcept {
    return *reinterpret_cast<const TensmithErrorObject*>(handle());
  }

  Object error_;
};

namespace detail {

// Throws without a frame: a location inside the FFI is of no use in a traceback.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail(std::string_view kind,
                                                        std::string_view message) {
  throw Error(kind, message, {});
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_raised() {
  throw Error(Adopt{tensmith_ffi_take_error()});
}

}  // namespace detail

// Convert the failure of a C call to an exception.
inline void check(int status) {
  if (status != 0) detail::throw_raised();
}
[[nodiscard]] inline Adopt checked(TensmithObject* object) {
  if (object == nullptr) detail::throw_raised();
  return {object};
}

// Throws KeyboardInterrupt if the user has pressed Ctrl-C. Call it every few milliseconds.
inline void check_interrupt() { check(tensmith_ffi_check_interrupt()); }

}  // namespace tensmith::ffi
