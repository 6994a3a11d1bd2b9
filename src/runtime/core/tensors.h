// Validates the caller's tensors against the model's input and output descriptors.
#pragma once

#include <tensmith/model_abi.h>

#include "runtime/core/error.h"

namespace tensmith::runtime {

inline DLDataType get_port_dtype(const TensmithPort& port) {
  return {static_cast<uint8_t>(port.type_code), static_cast<uint8_t>(port.type_bits), 1};
}

// Sub-byte elements are stored as one uint8 each.
inline DLDataType get_storage_dtype(const TensmithPort& port) {
  return port.type_bits < 8 ? DLDataType{kDLUInt, 8, 1} : get_port_dtype(port);
}

// Negative if a dimension is negative or the result overflows.
int64_t compute_byte_count(const TensmithPort& port, const int64_t* shape);

// Saturates to INT64_MAX on overflow, so that the allocation fails.
inline int64_t compute_allocation_bytes(const TensmithPort& port, const int64_t* shape) {
  const int64_t bytes = compute_byte_count(port, shape);
  return bytes < 0 ? INT64_MAX : bytes;
}

inline char* get_data_pointer(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

// Whether the tensor is contiguous and row-major. Strides of size-1 axes are ignored.
inline bool has_contiguous_strides(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  uint64_t expected = 1;
  bool is_row_major = true;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    is_row_major &=
        tensor.shape[axis] == 1 || static_cast<uint64_t>(tensor.strides[axis]) == expected;
    expected *= tensor.shape[axis];
  }
  return is_row_major || expected == 0;
}

void copy_to_contiguous(const DLTensor& tensor, void* destination);

// Appends, for example, `input "x"`.
Error& write_port_name(Error& error, const char* role, const TensmithPort& port);
// Appends, for example, `float32[batch, 3]`. A null `shape` selects the port's declared shape.
Error& write_type(Error& error, const TensmithPort& port, const int64_t* shape = nullptr);

bool check_input_count(const TensmithModel& model, int64_t count, Error& error);
// Writes the error for TensmithHost::fail, with the call's dynamic sizes.
void describe_failure(const TensmithModel& model, const int64_t* sizes, int64_t failure,
                      const char* message, int64_t value, Error& error);

// Records the input's dynamic sizes in `sizes`, where unbound entries are negative.
bool check_input(const TensmithPort& port, const DLTensor* tensor, int64_t* sizes, Error& error);
bool check_output(const TensmithPort& port, const DLTensor* tensor, const int64_t* shape,
                  Error& error);

}  // namespace tensmith::runtime
