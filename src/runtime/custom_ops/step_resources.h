// The memory and threads that a call provides to backends and custom ops.
#pragma once

#include <tensmith/model_abi.h>

namespace tensmith::runtime {

class StepResources {
 public:
  // Returns 64-byte-aligned device memory, valid until the step completes. Throws on failure.
  virtual void* allocate_scratch(int64_t bytes) = 0;
  virtual int get_thread_count() const { return 1; }
  // Runs a launch that needs no scratch memory on the thread pool.
  virtual void run_parallel(const TensmithLaunch& launch) {
    launch.kernel(launch.arguments, 0, launch.tasks, nullptr);
  }
  // Parks the workers, for a step that uses its own threads.
  virtual void release_cores() {}

 protected:
  ~StepResources() = default;
};

}  // namespace tensmith::runtime
