#include "runtime/core/thread_pool.h"

#include "runtime/core/cpu.h"
#include "runtime/core/system.h"

namespace tensmith::runtime {
namespace {

// Spans the gap between back-to-back calls, but lets an idle pool sleep quickly.
constexpr int64_t kSpinNanoseconds = 300'000;
constexpr int kSpinsBetweenYields = 2048;

// Worker threads do not survive a fork. The child detects that by this counter and starts new ones.
Atomic<int> fork_count;

[[gnu::constructor]] void register_fork_counter() {
  libc::__register_atfork(nullptr, nullptr, [] { fork_count.fetch_add(1); }, &fork_count);
}

[[gnu::destructor]] void unregister_fork_counter() { libc::__cxa_finalize(&fork_count); }

void pause_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

int64_t get_monotonic_nanoseconds() {
  libc::Timespec time{};
  libc::clock_gettime(libc::kClockMonotonic, &time);
  return time.seconds * 1'000'000'000 + time.nanoseconds;
}

// One worker's unclaimed tasks, packed into one atomic word.
struct TaskRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  static TaskRange from_word(uint64_t word) { return __builtin_bit_cast(TaskRange, word); }
  uint64_t to_word() const { return __builtin_bit_cast(uint64_t, *this); }
  uint32_t size() const { return end - begin; }
};

}  // namespace

class ThreadPool::WorkerGroup : public HeapObject {
 public:
  // Null if allocation fails.
  static WorkerGroup* create(int thread_count) {
    auto* group = new WorkerGroup(thread_count);
    if (group == nullptr || group->workers_ != nullptr) return group;
    delete group;
    return nullptr;
  }

  ~WorkerGroup() {
    stopping_.store(true);
    wake_workers();
    for (int thread = 1; thread < running_count_; ++thread)
      libc::pthread_join(workers_[thread].thread, nullptr);
    __builtin_free(workers_);
  }

  bool is_from_this_process() const { return initial_fork_count_ == fork_count.load<kRelaxed>(); }

  bool try_lease() {
    if (leased_.exchange(true)) return false;
    if (running_count_ == 0) start_workers();
    return true;
  }

  void release() { leased_.store<kRelease>(false); }

  void park_workers() { parked_.store<kRelaxed>(true); }

  void run(const TensmithLaunch& launch, const Scratch& scratch, WaitObserver* observer) {
    if (parked_.load<kRelaxed>()) parked_.store<kRelaxed>(false);
    const int64_t grain_size = launch.tasks / INT32_MAX + 1;
    const int64_t count = (launch.tasks + grain_size - 1) / grain_size;
    job_ = {launch, scratch, grain_size};
    pending_count_.store<kRelaxed>(count);
    for (int64_t thread = thread_count_ - 1; thread >= 0; --thread) {
      auto get_range_begin = [&](int64_t i) {
        return static_cast<uint32_t>((count * i + thread_count_ - 1) / thread_count_);
      };
      workers_[thread].task_range.store<kRelease>(
          TaskRange{get_range_begin(thread), get_range_begin(thread + 1)}.to_word());
    }
    if (sleeper_count_.load<kRelaxed>() > 0) wake_workers();
    run_tasks(0);
    for (int spins = 1; pending_count_.load<kAcquire>() != 0; ++spins) {
      pause_cpu();
      if (spins < kSpinsBetweenYields) continue;
      spins = 0;
      if (observer != nullptr) observer->on_wait();
      libc::sched_yield();
    }
  }

 private:
  struct Job {
    TensmithLaunch launch;
    Scratch scratch;
    int64_t grain_size;  // Tasks per TaskRange unit.
  };

  struct alignas(kAlignment) Worker {
    Atomic<uint64_t> task_range;
    WorkerGroup* group;
    libc::Pthread thread;
  };

  explicit WorkerGroup(int thread_count)
      : thread_count_(thread_count),
        workers_(
            static_cast<Worker*>(allocate_aligned(thread_count * sizeof(Worker), kAlignment))) {
    for (int thread = 0; workers_ != nullptr && thread < thread_count; ++thread)
      workers_[thread] = {.group = this};
  }

  // If pthread_create fails, the running workers steal the missing workers' ranges.
  void start_workers() {
    auto start = [](void* argument) -> void* {
      const auto* worker = static_cast<const Worker*>(argument);
      worker->group->run_worker_loop(worker - worker->group->workers_);
      return nullptr;
    };
    // Workers block all signals, so that the application's threads receive them.
    libc::BitSet all_signals;
    libc::BitSet old_mask;
    libc::sigfillset(&all_signals);
    libc::pthread_sigmask(libc::kSigSetmask, &all_signals, &old_mask);
    for (running_count_ = 1; running_count_ < thread_count_; ++running_count_) {
      Worker& worker = workers_[running_count_];
      if (libc::pthread_create(&worker.thread, nullptr, start, &worker) != 0) break;
      libc::pthread_setname_np(worker.thread, "tensmith");
    }
    libc::pthread_sigmask(libc::kSigSetmask, &old_mask, nullptr);
  }

  // The owner pops a third from the front; other workers steal half from the back.
  TaskRange pop_or_steal(size_t worker_index, bool as_owner) {
    Atomic<uint64_t>& task_range = workers_[worker_index].task_range;
    for (uint64_t word = task_range.load<kRelaxed>();;) {
      const TaskRange remaining = TaskRange::from_word(word);
      if (remaining.size() == 0) return {};
      const uint32_t split = as_owner ? remaining.begin + (remaining.size() + 2) / 3
                                      : remaining.begin + remaining.size() / 2;
      const TaskRange front{remaining.begin, split};
      const TaskRange back{split, remaining.end};
      if (task_range.compare_exchange(word, (as_owner ? back : front).to_word()))
        return as_owner ? front : back;
    }
  }

  // job_ is read only while claimed tasks are pending, so it cannot be replaced concurrently.
  void run_tasks(size_t thread) {
    int64_t completed_count = 0;
    for (int i = 0; i < thread_count_; ++i) {
      const size_t worker_index = (thread + i) % thread_count_;
      for (TaskRange claimed; (claimed = pop_or_steal(worker_index, i == 0)).size() > 0;
           completed_count += claimed.size()) {
        const auto& [launch, scratch, grain_size] = job_;
        launch.kernel(launch.arguments, claimed.begin * grain_size,
                      min(claimed.end * grain_size, launch.tasks),
                      scratch.start + thread * scratch.bytes_per_thread);
      }
    }
    if (completed_count > 0) pending_count_.fetch_add(-completed_count);
  }

  bool has_work(size_t thread) const {
    return TaskRange::from_word(workers_[thread].task_range.load<kRelaxed>()).size() > 0;
  }

  bool spin_for_work(size_t thread) const {
    int64_t deadline = INT64_MAX;
    for (int spins = 1; !has_work(thread); ++spins) {
      pause_cpu();
      if (parked_.load<kRelaxed>()) return false;
      if (spins % kSpinsBetweenYields != 0) continue;
      const int64_t now = get_monotonic_nanoseconds();
      const bool is_leased = leased_.load<kRelaxed>();
      deadline = min(is_leased ? INT64_MAX : deadline, now + kSpinNanoseconds);
      if (now >= deadline || stopping_.load()) return false;
      libc::sched_yield();
    }
    return true;
  }

  void run_worker_loop(size_t thread) {
    for (;;) {
      const uint32_t wake_sequence = wake_sequence_.load();
      if (stopping_.load()) return;
      if (spin_for_work(thread)) {
        run_tasks(thread);
        continue;
      }
      // A lost wakeup only excludes this worker from one launch.
      sleeper_count_.fetch_add(1);
      if (!has_work(thread))
        libc::syscall(libc::kSysFutex, &wake_sequence_, libc::kFutexWaitPrivate, wake_sequence,
                      nullptr);
      sleeper_count_.fetch_add(-1);
    }
  }

  void wake_workers() {
    wake_sequence_.fetch_add(1);
    libc::syscall(libc::kSysFutex, &wake_sequence_, libc::kFutexWakePrivate, INT32_MAX);
  }

  const int thread_count_;
  Worker* const workers_;
  const int initial_fork_count_ = fork_count.load();
  int running_count_ = 0;  // Includes the calling thread.
  Atomic<bool> stopping_;
  Atomic<bool> parked_;
  Atomic<int> sleeper_count_;
  Atomic<uint32_t> wake_sequence_;
  alignas(kAlignment) Atomic<bool> leased_;
  alignas(kAlignment) Job job_{};
  alignas(kAlignment) Atomic<int64_t> pending_count_;
};

void ThreadPool::Lease::release() { group_->release(); }

void ThreadPool::Lease::park_workers() {
  if (group_ != nullptr) group_->park_workers();
}

void ThreadPool::Lease::run(const TensmithLaunch& launch, const Scratch& scratch,
                            WaitObserver* observer) {
  if (pool_ != nullptr) {
    group_ = pool_->lease_worker_group();
    pool_ = nullptr;
  }
  if (group_ != nullptr) {
    group_->run(launch, scratch, observer);
  } else {
    launch.kernel(launch.arguments, 0, launch.tasks, scratch.start);
  }
}

int ThreadPool::resolve_thread_count(int thread_count, Error& error) {
  constexpr int kMaxThreads = 1024;
  if (thread_count >= 0 && thread_count <= kMaxThreads)
    return thread_count > 0 ? thread_count : count_available_cores();
  error.raise("ValueError") << "the number of threads must be from 1 to " << kMaxThreads << ", got "
                            << thread_count;
  return 0;
}

// A worker group from before a fork is leaked, since the child cannot join its threads.
ThreadPool::WorkerGroup* ThreadPool::lease_worker_group() {
  WorkerGroup* group = group_.load<kAcquire>();
  if (group == nullptr || !group->is_from_this_process()) {
    WorkerGroup* new_group = WorkerGroup::create(thread_count_);
    if (new_group == nullptr) return nullptr;
    if (group_.compare_exchange(group, new_group)) {
      group = new_group;
    } else {
      delete new_group;
    }
  }
  return group->try_lease() ? group : nullptr;
}

ThreadPool::~ThreadPool() {
  const WorkerGroup* group = group_.load();
  if (group != nullptr && group->is_from_this_process()) delete group;
}

}  // namespace tensmith::runtime
