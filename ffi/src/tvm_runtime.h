// The part of apache-tvm-ffi's C ABI that the bridge uses. Its library is found at run time, and is
// never needed to build or to load tensmith.
#pragma once

#include <tensmith/ffi/c_api.h>

#include "tvm_values.h"

namespace tensmith::ffi::tvm {

struct Runtime {
  int (*retain)(void* object);
  int (*release)(void* object);
  void (*raise)(const char* kind, const char* message);
  void (*take_error)(void** error);
  int (*make_string)(const TensmithText* text, Value* result);
  int (*make_bytes)(const TensmithText* text, Value* result);
  int (*make_tensor)(DLManagedTensorVersioned* managed, int32_t alignment, int32_t contiguous,
                     void** result);
  int (*make_function)(void* context, SafeCall call, void (*release)(void*), void** result);
  int (*get_function)(const TensmithText* name, void** result);
  SafeCall call;
  void* (*get_stream)(int32_t device_type, int32_t device_id);
  int (*set_stream)(int32_t device_type, int32_t device_id, void* stream, void** previous);
};

// Null while the process has not loaded libtvm_ffi.so.
[[nodiscard]] const Runtime* find_runtime();

// Like find_runtime, but throws ImportError instead of returning null.
[[nodiscard]] const Runtime& get_runtime();

// Loads libtvm_ffi.so from the system search path if necessary. Returns whether it is available.
[[nodiscard]] bool load_runtime();

}  // namespace tensmith::ffi::tvm
