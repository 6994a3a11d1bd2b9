#pragma once

#include <tensmith/ffi/class.h>

namespace tensmith::ffi::detail {

template <class F>
Object make_export(const TensmithFrame& location, F callable, FunctionOptions options = {}) {
  options.name = location.function;
  return Function(std::move(callable), options, location);
}

inline Object make_export(const TensmithFrame& /*where*/, Function function) { return function; }

template <class T>
Object make_export(const TensmithFrame& /*where*/, const Class<T>& members) {
  return members.define();
}

// Each export has a distinct `Make` type, and so a distinct static object. It is never destroyed,
// since other threads may call it during process exit.
template <class Make>
TensmithObject* export_once(const Make& make) {
  return guard_pointer([&] {
    static TensmithObject* const exported = make().release();
    return tensmith_ffi_retain(exported);
  });
}

// Replaces an existing entry: a static initializer cannot throw, and a rebuilt library registers
// the same names again.
inline int register_on_load(std::string_view name, const Object& function) {
  return tensmith_ffi_register(to_text(name), function.handle(), /*replace=*/1);
}

}  // namespace tensmith::ffi::detail

// Exports a function, a lambda, a Function or a Class from a shared library, for tensmith and for
// apache-tvm-ffi. FunctionOptions may follow a function or a lambda.
//
//   TENSMITH_EXPORT(add, add_ints);
//   TENSMITH_EXPORT(negate, [](double x) { return -x; }, {.brief = true, .doc = "Flips the
//   sign."});
#define TENSMITH_EXPORT(name, ...)                                                         \
  TENSMITH_FFI_DEFINE_EXPORT(name, ::tensmith::ffi::detail::export_once([] {               \
                               return ::tensmith::ffi::detail::make_export(                \
                                   TensmithFrame{__FILE__, #name, __LINE__}, __VA_ARGS__); \
                             }))

// Puts a function in the registry as the library or program loads. It takes what TENSMITH_EXPORT
// does, but its name is a string.
#define TENSMITH_REGISTER(name, ...)                                                          \
  [[maybe_unused]] static const int TENSMITH_FFI_NUMBERED(__COUNTER__) =                      \
      ::tensmith::ffi::detail::register_on_load(                                              \
          name, ::tensmith::ffi::detail::make_export(TensmithFrame{__FILE__, name, __LINE__}, \
                                                     __VA_ARGS__))
#define TENSMITH_FFI_NUMBERED(number) TENSMITH_FFI_PASTE_NUMBER(number)
#define TENSMITH_FFI_PASTE_NUMBER(number) tensmith_registered_##number
