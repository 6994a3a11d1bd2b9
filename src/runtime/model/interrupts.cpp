#include "runtime/model/interrupts.h"

#include <pthread.h>
#include <tensmith/ffi/error.h>

#include <algorithm>

namespace tensmith::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// A check takes Python's GIL, which another thread may contain for 5 ms.
constexpr auto kCheckInterval = std::chrono::milliseconds(200);

struct KernelTask {
  const TensmithLaunch& launch;
  int64_t index;
  void* scratch;
};

// A generated kernel takes no lock and allocates nothing, so it may be cancelled at any
// instruction.
void* run_cancellable_task(void* argument) {
  const auto& [launch, index, scratch] = *static_cast<const KernelTask*>(argument);
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS,
                        nullptr);  // NOLINT(*-canceltype-asynchronous,cert-pos47-c)
  launch.kernel(launch.arguments, index, index + 1, scratch);
  pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, nullptr);
  return nullptr;
}

// Returns whether the thread ended within a short timeout.
bool try_join_thread(pthread_t thread) {
  constexpr auto kTimeout = std::chrono::milliseconds(50);
  const std::chrono::nanoseconds time = (Clock::now() + kTimeout).time_since_epoch();
  const timespec deadline{time.count() / std::nano::den, time.count() % std::nano::den};
  return pthread_clockjoin_np(thread, nullptr, CLOCK_MONOTONIC, &deadline) == 0;
}

}  // namespace

void InterruptPoller::poll() {
  remaining_cycles_ = kCyclesBetweenPolls;
  if (Clock::now() < next_check_) return;
  if (next_check_ != Clock::time_point()) ffi::check_interrupt();
  next_check_ = Clock::now() + kCheckInterval;
}

TensmithLaunch InterruptibleLaunch::get_wrapper() {
  TensmithLaunch wrapper = launch_;
  wrapper.arguments = this;
  wrapper.kernel = [](const void* self, int64_t begin, int64_t end, void* scratch) {
    static_cast<InterruptibleLaunch*>(const_cast<void*>(self))->run_tasks(begin, end, scratch);
  };
  return wrapper;
}

void InterruptibleLaunch::throw_if_interrupted() const {
  if (exception_) std::rethrow_exception(exception_);
}

bool InterruptibleLaunch::poll_interrupt() noexcept {
  if (is_interrupted_) return true;
  try {
    if (std::this_thread::get_id() == calling_thread_) poller_.poll();
  } catch (...) {
    exception_ = std::current_exception();
    is_interrupted_ = true;
  }
  return is_interrupted_;
}

void InterruptibleLaunch::run_tasks(int64_t begin, int64_t end, void* scratch) {
  // Above this duration, thread creation adds well under 1% to a task.
  constexpr int64_t kMaxInlineTaskCycles = 4 * kMaxChunkCycles;
  const int64_t task_cycles = launch_.cycles / launch_.tasks + 1;
  const int64_t chunk_size = std::max<int64_t>(kMaxChunkCycles / task_cycles, 1);
  for (int64_t task = begin; task < end && !poll_interrupt(); task += chunk_size) {
    if (task_cycles > kMaxInlineTaskCycles) {
      run_on_cancellable_thread(task, scratch);
    } else {
      launch_.kernel(launch_.arguments, task, std::min(task + chunk_size, end), scratch);
    }
  }
}

// For a task that cannot be divided, such as the sort or the reduction of one long row.
void InterruptibleLaunch::run_on_cancellable_thread(int64_t task, void* scratch) {
  KernelTask argument{launch_, task, scratch};
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, run_cancellable_task, &argument) != 0) {
    launch_.kernel(launch_.arguments, task, task + 1, scratch);
    return;
  }
  while (!try_join_thread(thread)) {
    if (poll_interrupt()) pthread_cancel(thread);
  }
}

}  // namespace tensmith::runtime
