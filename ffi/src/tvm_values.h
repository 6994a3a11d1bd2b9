// apache-tvm-ffi's values. It needs no system header, so the runtime's core can use it.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace tensmith::ffi::tvm {

// Types up to 7, a DLTensor*, have the same indices and payloads as in tensmith.
enum Type : int32_t {
  kTensorView = 7,
  kRawString = 8,
  kRawBytes = 9,
  kSmallString = 11,
  kSmallBytes = 12,
  kFirstObject = 64,
  kString = 65,
  kBytes = 66,
  kFunction = 68,
  kShape = 69,
  kTensor = 70,
  kArray = 71,
  kMap = 72,
  kList = 75,
  kDict = 76,
};

struct Value {
  int32_t type;
  uint32_t small_size;
  void* payload;
};

using SafeCall = int (*)(void* handle, const Value* arguments, int32_t count, Value* result);

// Returns the data after an object's header.
template <class Body>
const Body& get_object_body(const void* object) {
  constexpr size_t kHeaderBytes = 24;
  return *reinterpret_cast<const Body*>(static_cast<const char*>(object) + kHeaderBytes);
}

}  // namespace tensmith::ffi::tvm
