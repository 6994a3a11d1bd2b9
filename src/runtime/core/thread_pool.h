// A work-stealing thread pool. Tasks are statically partitioned into contiguous ranges for cache
// locality; idle threads then steal work, so a sleeping or descheduled thread causes no stall.
#pragma once

#include <tensmith/model_abi.h>

#include "runtime/core/error.h"

namespace tensmith::runtime {

struct Scratch {
  char* start = nullptr;
  int64_t bytes_per_thread = 0;
};

inline bool should_parallelize(const TensmithLaunch& launch, int thread_count) {
  // Dispatching to workers and joining them costs about a microsecond.
  constexpr int64_t kMinParallelCycles = 6000;
  return launch.tasks > 1 && launch.cycles >= kMinParallelCycles && thread_count > 1;
}

// Called repeatedly on the launching thread while it waits for the workers.
class WaitObserver {
 public:
  virtual void on_wait() = 0;

 protected:
  ~WaitObserver() = default;
};

// Worker threads start lazily.
class ThreadPool : NonCopyable {
 public:
  class WorkerGroup;

  // Exclusive use of the workers for one model call, acquired at its first launch.
  class Lease : NonCopyable {
   public:
    explicit Lease(ThreadPool& pool) : pool_(&pool) {}
    ~Lease() {
      if (group_ != nullptr) release();
    }

    // If another call holds the workers, runs on the calling thread instead of blocking.
    void run(const TensmithLaunch& launch, const Scratch& scratch,
             WaitObserver* observer = nullptr);
    // Workers sleep instead of spinning until the next launch, which frees their cores.
    void park_workers();

   private:
    void release();

    ThreadPool* pool_;  // Null after the first acquisition attempt.
    WorkerGroup* group_ = nullptr;
  };

  // Validates a requested thread count, where 0 selects the default. Returns 0 on error.
  static int resolve_thread_count(int thread_count, Error& error);

  explicit ThreadPool(int thread_count) : thread_count_(thread_count) {}
  ~ThreadPool();

  int thread_count() const { return thread_count_; }

 private:
  WorkerGroup* lease_worker_group();

  int thread_count_;
  Atomic<WorkerGroup*> group_;
};

}  // namespace tensmith::runtime
