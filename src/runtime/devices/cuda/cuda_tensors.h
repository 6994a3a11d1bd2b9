// CUDA tensor operations for the Python binding. Copies use the device's current stream.
#pragma once

#include <tensmith/ffi/tensor.h>

namespace tensmith::runtime {

// Orders future work on stream `second` after the work already enqueued on stream `first`.
void order_cuda_streams(int ordinal, int64_t first, int64_t second);

// A copy with the same strides, which owns its memory.
ffi::Tensor clone_cuda_tensor(const DLTensor* tensor, bool is_read_only);
// `source` and `destination` must have the same dtype, shape and strides.
void copy_cuda_tensor(const DLTensor* source, DLTensor* destination);

}  // namespace tensmith::runtime
