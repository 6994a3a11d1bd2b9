// Tensor objects, and their exchange through DLPack.
#include <sys/mman.h>
#include <tensmith/ffi/dlpack.h>
#include <tensmith/ffi/tensor_stream.h>

#include <algorithm>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

constexpr size_t kAlignment = 64;

struct WrappedTensor {
  TensmithTensorObject object;
  void* owner;
  void (*release)(void*);
  void* stream;
  bool is_shared;
};

void destroy_wrapped(TensmithObject* object) {
  const auto* wrapped = reinterpret_cast<const WrappedTensor*>(object);
  if (wrapped->release != nullptr) wrapped->release(wrapped->owner);
  std::free(object);
}

// The number of elements. Throws unless the row-major strides of this shape can be represented.
size_t compute_element_count(const int64_t* shape, int64_t rank) {
  if (rank < 0 || rank > INT32_MAX || (rank > 0 && shape == nullptr)) {
    fail("ValueError",
         "a tensor's rank is out of range or its shape is null, got rank " + std::to_string(rank));
  }
  int64_t count = 1;
  bool empty = false;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0) {
      fail("ValueError",
           "a tensor's dimensions must be non-negative, got " + std::to_string(shape[axis]));
    }
    empty |= shape[axis] == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(shape[axis], 1), &count)) {
      fail("MemoryError", "a tensor's element count overflows int64");
    }
  }
  return empty ? 0 : count;
}

// Copies the shape and strides into `tail`. Null strides mean row-major.
void copy_layout(DLTensor& tensor, const int64_t* shape, const int64_t* strides,
                 TrailingStorage& tail) {
  tensor.shape = tail.reserve<int64_t>(tensor.ndim);
  tensor.strides = tail.reserve<int64_t>(tensor.ndim);
  int64_t step = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = strides != nullptr ? strides[axis] : step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
}

// On other devices, such as OpenCL, `data` is an opaque handle.
bool supports_pointer_arithmetic(DLDevice device) {
  constexpr DLDeviceType kTypes[] = {kDLCPU,         kDLCUDA, kDLCUDAHost,
                                     kDLCUDAManaged, kDLROCM, kDLROCMHost};
  return std::ranges::find(kTypes, device.device_type) != std::end(kTypes);
}

// malloc mmaps each large block, and its page faults would cost more than most kernels.
void advise_huge_pages(char* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20U;
  constexpr size_t kMmapThresholdBytes = size_t{32} << 20U;
  if (bytes < kMmapThresholdBytes) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(data + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void delete_managed(void* owner) {
  auto* managed = static_cast<DLManagedTensorVersioned*>(owner);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace

TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_empty(const int64_t* shape, size_t rank,
                                                           DLDataType dtype) {
  return guard_pointer([&] {
    const size_t count = compute_element_count(shape, static_cast<int64_t>(rank));
    const size_t bits = size_t{dtype.bits} * dtype.lanes;
    const size_t bytes = bits % 8 == 0 ? compute_array_bytes(count, bits / 8)
                                       : compute_array_bytes(count, bits) / 8 + 1;
    // Over-allocating with malloc is several times faster than aligned_alloc.
    auto* object = allocate_object<TensmithTensorObject>(
        kTensmithTensor, 2 * rank * sizeof(int64_t) + kAlignment + bytes);
    TrailingStorage tail(object);
    object->tensor = {.device = kCpu, .ndim = static_cast<int32_t>(rank), .dtype = dtype};
    copy_layout(object->tensor, shape, nullptr, tail);
    char* free_space = tail.reserve<char>(0);
    object->tensor.data = free_space + -reinterpret_cast<uintptr_t>(free_space) % kAlignment;
    advise_huge_pages(free_space, bytes);
    return &object->header;
  });
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_wrap(const DLTensor* tensor, uint32_t flags,
                                                          void* owner, void (*release)(void*)) {
  return guard_pointer([&] {
    PendingRelease on_failure(owner, release);
    compute_element_count(tensor->shape, tensor->ndim);
    auto* wrapped = allocate_object<WrappedTensor>(
        kTensmithTensor, 2 * sizeof(int64_t) * tensor->ndim, destroy_wrapped);
    on_failure.cancel();
    wrapped->object.header.flags = flags;
    wrapped->owner = owner;
    wrapped->release = release;
    wrapped->is_shared = false;
    wrapped->stream =
        tensor->device.device_type == kDLCPU ? nullptr : current_stream(tensor->device);
    DLTensor& copy = wrapped->object.tensor = *tensor;
    TrailingStorage tail(wrapped);
    copy_layout(copy, tensor->shape, tensor->strides, tail);
    // Folds byte_offset into `data`, since many kernels ignore it.
    if (supports_pointer_arithmetic(copy.device)) {
      copy.data = first_element(copy);
      copy.byte_offset = 0;
    }
    return &wrapped->object.header;
  });
}

TENSMITH_FFI_API void* tensmith_ffi_tensor_stream(const TensmithObject* tensor) {
  const auto* wrapped = reinterpret_cast<const WrappedTensor*>(tensor);
  return tensor->destroy == destroy_wrapped ? wrapped->stream
                                            : current_stream(wrapped->object.tensor.device);
}

TENSMITH_FFI_API void tensmith_ffi_tensor_mark_shared(TensmithObject* tensor) {
  if (tensor->destroy == destroy_wrapped)
    __atomic_store_n(&reinterpret_cast<WrappedTensor*>(tensor)->is_shared, true, __ATOMIC_RELAXED);
}

TENSMITH_FFI_API int tensmith_ffi_tensor_is_shared(const TensmithObject* tensor) {
  const auto* wrapped = reinterpret_cast<const WrappedTensor*>(tensor);
  return tensor->destroy == destroy_wrapped &&
                 __atomic_load_n(&wrapped->is_shared, __ATOMIC_RELAXED)
             ? 1
             : 0;
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_from_dlpack(
    DLManagedTensorVersioned* managed) {
  const char* problem = nullptr;
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    problem = "the tensor has an unsupported DLPack major version";
  } else if ((managed->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0) {
    problem = "sub-byte elements must be packed, not padded";
  }
  if (problem != nullptr) {
    delete_managed(managed);
    tensmith_ffi_raise("BufferError", problem);
    return nullptr;
  }
  const bool read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return tensmith_ffi_tensor_wrap(&managed->dl_tensor, read_only ? kTensmithReadOnly : 0, managed,
                                  delete_managed);
}

TENSMITH_FFI_API DLManagedTensorVersioned* tensmith_ffi_tensor_to_dlpack(TensmithObject* tensor) {
  tensmith_ffi_tensor_mark_shared(tensor);
  return guard_pointer([&] {
    return new DLManagedTensorVersioned{
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = tensmith_ffi_retain(tensor),
        .deleter =
            [](DLManagedTensorVersioned* self) {
              tensmith_ffi_release(static_cast<TensmithObject*>(self->manager_ctx));
              delete self;
            },
        .flags = (tensor->flags & kTensmithReadOnly) != 0 ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
        .dl_tensor = reinterpret_cast<TensmithTensorObject*>(tensor)->tensor};
  });
}

}  // namespace tensmith::ffi
