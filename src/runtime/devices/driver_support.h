// Helpers for the CUDA and OpenCL tables: dynamic driver loading, and adapters from throwing C++
// functions to C entry points.
#pragma once

#include <dlfcn.h>
#include <tensmith/device.h>
#include <tensmith/ffi/error.h>

#include <string>

namespace tensmith::runtime {

const TensmithDeviceTable& get_cuda_table();
const TensmithDeviceTable& get_opencl_table();

[[noreturn]] inline void throw_ffi_error(const char* kind, const std::string& message) {
  throw ffi::Error(kind, message, {});
}

// Must be called from a catch block.
TensmithDeviceStatus translate_current_exception() noexcept;

template <auto Function>
struct Guarded;
template <typename... Parameters, void (*Function)(Parameters...)>
struct Guarded<Function> {
  static TensmithDeviceStatus call(Parameters... parameters) noexcept {
    try {
      Function(parameters...);
      return nullptr;
    } catch (...) {
      return translate_current_exception();
    }
  }
};
template <auto Function>
constexpr auto kGuarded = Guarded<Function>::call;

// On failure, `hint` is appended to the dlerror message.
void* open_driver(const char* file, const char* driver_name, const char* hint);

template <typename Signature>
struct DriverFunction {
  DriverFunction(void* library, const char* symbol)
      : name(symbol), address(reinterpret_cast<Signature*>(dlsym(library, symbol))) {
    if (address == nullptr)
      throw_ffi_error("OSError",
                      std::string("the driver is too old: it does not export ") + symbol);
  }

  const char* name;
  Signature* address;
};

// Declares a member that resolves the symbol `name`, before macro expansion, in `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator, not an expression.
#define TENSMITH_DRIVER_FUNCTION(name) \
  DriverFunction<decltype(::name)> name { library, #name }
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tensmith::runtime
