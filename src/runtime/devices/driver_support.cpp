#include "runtime/devices/driver_support.h"

namespace tensmith::runtime {

TensmithDeviceStatus translate_current_exception() noexcept {
  thread_local std::string kind;
  thread_local std::string message;
  thread_local TensmithDeviceError status;
  try {
    throw;
  } catch (const ffi::Error& error) {
    kind = error.kind();
    message = error.message();
    status = {kind.c_str(), message.c_str()};
  } catch (...) {
    status = {"MemoryError", "the host is out of memory"};
  }
  return &status;
}

void* open_driver(const char* file, const char* driver_name, const char* hint) {
  void* library = dlopen(file, RTLD_NOW);
  if (library == nullptr)
    throw_ffi_error("OSError",
                    std::string(driver_name) + " is not installed (" + dlerror() + "); " + hint);
  return library;
}

}  // namespace tensmith::runtime
