// The API for op kernels: tensors, threads, scratch memory and the device stream.
#pragma once

#include <tensmith/op/types.h>

#include <atomic>
#include <exception>
#include <span>

namespace tensmith::op {

// Contiguous and row-major, and aligned only to its elements.
template <bool kIsWritable>
class Tensor {
 public:
  explicit Tensor(const DLTensor& tensor) : tensor_(&tensor) {}

  [[nodiscard]] const DLTensor& dl_tensor() const { return *tensor_; }
  [[nodiscard]] DType dtype() const { return {tensor_->dtype}; }
  [[nodiscard]] int rank() const { return tensor_->ndim; }
  [[nodiscard]] std::span<const int64_t> shape() const {
    return {tensor_->shape, static_cast<size_t>(rank())};
  }
  // Negative axes count from the end.
  [[nodiscard]] int64_t extent(int64_t axis) const {
    return tensor_->shape[detail::normalize_axis(axis, rank())];
  }
  [[nodiscard]] int64_t size() const {
    int64_t count = 1;
    for (const int64_t dimension : shape()) count *= dimension;
    return count;
  }

  // T must be the element type, or any same-sized type for one that C++ lacks, such as float16.
  template <class T>
  [[nodiscard]] std::conditional_t<kIsWritable, T, const T>* data() const {
    if constexpr (std::is_arithmetic_v<T>) {
      if (dtype() != DType::of<T>() && is_native(dtype()))
        throw TypeError("data<T>(): T does not match the tensor's element type");
    }
    if (dtype().bytes() != sizeof(T))
      throw TypeError("data<T>(): sizeof(T) does not match the tensor's element size");
    return static_cast<T*>(tensor_->data);
  }
  [[nodiscard]] std::conditional_t<kIsWritable, void, const void>* bytes() const {
    return tensor_->data;
  }

 private:
  static bool is_native(DType type) {
    const int code = type.dlpack.code;
    return code == kDLInt || code == kDLUInt || code == kDLBool ||
           (code == kDLFloat && type != kFloat16);
  }

  const DLTensor* tensor_;
};

using Input = Tensor<false>;
using Output = Tensor<true>;

class Context {
 public:
  explicit Context(const TensmithOpCall& call) : call_(&call) {}

  // On a device, the stream to launch on: for "cuda", a cudaStream_t.
  [[nodiscard]] void* stream() const { return call_->stream; }
  [[nodiscard]] int threads() const { return static_cast<int>(call_->threads); }

  // Uninitialized device memory, valid until the kernel completes. Not allowed in parallel_for.
  template <class T>
  [[nodiscard]] T* allocate(int64_t count) const {
    constexpr auto kBytes = static_cast<int64_t>(sizeof(T));
    if (count < 0 || count > INT64_MAX / kBytes) throw std::bad_alloc();
    void* memory = call_->host->allocate(call_, count * kBytes);
    if (memory == nullptr) throw detail::Failed{};
    return static_cast<T*>(memory);
  }

  // Calls body(begin, end) on the thread pool for ranges that partition [0, count). Small jobs, by
  // `cycles_per_task`, run on the calling thread. A task's exception is rethrown here.
  template <class Body>
  void parallel_for(int64_t count, int64_t cycles_per_task, const Body& body) const {
    struct Job {
      const Body& body;
      mutable std::atomic<bool> has_failed{false};
      mutable std::exception_ptr exception{};
    } const job{body};
    const TensmithOpTasks tasks = [](const void* closure, int64_t begin, int64_t end, void*) {
      const Job& shared = *static_cast<const Job*>(closure);
      try {
        shared.body(begin, end);
      } catch (...) {
        if (!shared.has_failed.exchange(true)) shared.exception = std::current_exception();
      }
    };
    const bool overflows = count > 0 && cycles_per_task > INT64_MAX / count;
    detail::check(call_->host->parallel_for(
        call_, count, overflows ? INT64_MAX : count * cycles_per_task, tasks, &job));
    if (job.exception) std::rethrow_exception(job.exception);
  }

 private:
  const TensmithOpCall* call_;
};

}  // namespace tensmith::op
