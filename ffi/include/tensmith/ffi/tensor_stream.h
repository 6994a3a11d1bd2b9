// Which streams use a tensor on a GPU.
#ifndef TENSMITH_FFI_TENSOR_STREAM_H_
#define TENSMITH_FFI_TENSOR_STREAM_H_

#include <tensmith/ffi/c_api.h>

// The stream that was current when the tensor was wrapped; for any other, the current one.
TENSMITH_FFI_API void* tensmith_ffi_tensor_stream(const TensmithObject* tensor);

// Records that other streams may use the tensor, so that its allocator waits for them before it
// reuses the memory. An export through DLPack does this by itself.
TENSMITH_FFI_API void tensmith_ffi_tensor_mark_shared(TensmithObject* tensor);
TENSMITH_FFI_API int tensmith_ffi_tensor_is_shared(const TensmithObject* tensor);

#endif  // TENSMITH_FFI_TENSOR_STREAM_H_
