#pragma once

#include "runtime/core/loaded_model.h"

// Generated code reads `host`, and passes this pointer to each callback.
struct TensmithRun {
  const TensmithHost* host;
};

namespace tensmith::runtime {

// One call of a model. It validates the inputs, and provides memory and threads to the generated
// code. Each API derives from it to implement output allocation.
class ModelCall : public TensmithRun, NonCopyable {
 public:
  // Inputs may be strided. On failure, `error` holds the cause.
  bool run(const DLTensor* const* inputs, int64_t count);

  Error error;

 protected:
  explicit ModelCall(LoadedModel& loaded_model)
      : TensmithRun{&kHost}, loaded_model_(loaded_model), lease_(loaded_model.pool) {}
  ~ModelCall() {
    if (arena_ != nullptr) loaded_model_.arenas.release(arena_);
  }

  // These report failure like the corresponding TensmithHost callbacks.
  virtual void* allocate_output(int64_t output, const int64_t* shape) = 0;
  virtual bool launch(const TensmithLaunch& launch) { return run_kernel(launch, nullptr); }
  bool run_kernel(const TensmithLaunch& launch, WaitObserver* observer);
  void* allocate(int64_t bytes);
  void release(void* memory);
  void park_workers() { lease_.park_workers(); }

  // Lets allocate_output return a caller-provided buffer. Rejects one that aliases an input or
  // another output, since kernels assume no aliasing.
  void* bind_output(int64_t output, const int64_t* shape, void* memory);
  void* bind_output(int64_t output, const int64_t* shape, const DLTensor* tensor);

  const LoadedModel& loaded_model() const { return loaded_model_; }

 private:
  struct ByteRange {
    const char* start;
    int64_t bytes;
  };

  const void* make_contiguous_copy(const TensmithPort& port, const DLTensor& tensor);
  bool grow_scratch(int64_t bytes_per_thread);
  void record_failure(int64_t failure, const char* message, int64_t value);

  static const TensmithHost kHost;

  LoadedModel& loaded_model_;
  ThreadPool::Lease lease_;
  Arena* arena_ = nullptr;
  Scratch scratch_;
  const DLTensor* const* inputs_ = nullptr;
  const int64_t* sizes_ = nullptr;
  ByteRange* output_ranges_ = nullptr;  // Indexed by output.
};

}  // namespace tensmith::runtime
