// DLPack, and small helpers over its structs.
#pragma once

#include <tensmith/ffi/error.h>

#include <type_traits>

namespace tensmith::ffi {

inline constexpr DLDevice kCpu{kDLCPU, 0};

template <class T>
  requires std::is_arithmetic_v<T>
constexpr DLDataType dtype_of() {
  uint8_t code = std::is_signed_v<T> ? kDLInt : kDLUInt;
  if (std::is_floating_point_v<T>) code = kDLFloat;
  if (std::is_same_v<T, bool>) code = kDLBool;
  return {code, sizeof(T) * 8, 1};
}

constexpr bool same_dtype(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

constexpr bool same_device(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

inline std::string dtype_name(DLDataType dtype) {
  TensmithName name;
  tensmith_ffi_dtype_name(dtype, &name);
  return name.text;
}

// Throws ValueError for an unknown name.
inline DLDataType dtype_from_name(std::string_view name) {
  DLDataType dtype;
  check(tensmith_ffi_dtype_parse(name.data(), name.size(), &dtype));
  return dtype;
}

inline std::string device_name(DLDevice device) {
  TensmithName name;
  tensmith_ffi_device_name(device, &name);
  return name.text;
}

// Throws ValueError for an unknown name.
inline DLDevice device_from_name(std::string_view name) {
  DLDevice device;
  check(tensmith_ffi_device_parse(name.data(), name.size(), &device));
  return device;
}

inline int64_t element_count(const DLTensor& tensor) {
  uint64_t count = 1;  // Unsigned, since huge sizes may precede a zero.
  for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  return static_cast<int64_t>(count);
}

inline void* first_element(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

// Tests for a contiguous row-major layout. Ignores strides of size-1 axes and of empty tensors.
inline bool is_contiguous(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) {
      return element_count(tensor) == 0;
    }
    expected *= tensor.shape[axis];
  }
  return true;
}

// The stream on which this thread should launch work for the device: PyTorch's current one if the
// arguments are PyTorch tensors. Null is the default stream.
inline void* current_stream(DLDevice device) { return tensmith_ffi_stream(device); }

// Makes a stream current on this thread for the lifetime of the scope.
class StreamScope {
 public:
  StreamScope(DLDevice device, void* stream) : device_(device), previous_(current_stream(device)) {
    check(tensmith_ffi_set_stream(device, stream));
  }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() { tensmith_ffi_set_stream(device_, previous_); }

 private:
  DLDevice device_;
  void* previous_;
};

}  // namespace tensmith::ffi
