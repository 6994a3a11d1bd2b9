// Lets Ctrl-C end a call. The calling thread polls ffi::check_interrupt, so the host language's own
// signal handlers decide, and a short call costs one subtraction for each launch.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "runtime/core/thread_pool.h"

namespace tensmith::runtime {

// One for each call, used on the calling thread.
class InterruptPoller {
 public:
  // Counts a launch, and returns whether `poll` is due.
  bool count_launch(const TensmithLaunch& launch) {
    constexpr int64_t kLaunchOverheadCycles = 100;
    remaining_cycles_ -= launch.cycles + kLaunchOverheadCycles;
    return remaining_cycles_ < 0;
  }

  // Reads the clock, and calls ffi::check_interrupt if that is due. Throws what that throws.
  void poll();

 private:
  static constexpr int64_t kCyclesBetweenPolls = 1'000'000;

  int64_t remaining_cycles_ = kCyclesBetweenPolls;
  std::chrono::steady_clock::time_point next_check_;
};

// Wraps a long launch of a generated kernel, so that it polls between tasks and skips the rest
// after an interrupt.
class InterruptibleLaunch final : public WaitObserver, NonCopyable {
 public:
  static bool is_needed(const TensmithLaunch& launch) {
    return launch.cycles > kMaxChunkCycles && launch.tasks > 0;
  }

  InterruptibleLaunch(const TensmithLaunch& launch, InterruptPoller& poller)
      : launch_(launch), poller_(poller) {}

  // Returns the launch to run instead of the original.
  TensmithLaunch get_wrapper();
  void throw_if_interrupted() const;

 private:
  // An estimate may be too low by a factor of ten or more, as for denormal numbers.
  static constexpr int64_t kMaxChunkCycles = 16'000'000;

  void on_wait() override { poll_interrupt(); }
  bool poll_interrupt() noexcept;
  void run_tasks(int64_t begin, int64_t end, void* scratch);
  void run_on_cancellable_thread(int64_t task, void* scratch);

  const TensmithLaunch& launch_;
  InterruptPoller& poller_;
  const std::thread::id calling_thread_ = std::this_thread::get_id();
  std::atomic<bool> is_interrupted_ = false;
  std::exception_ptr exception_;
};

}  // namespace tensmith::runtime
