#include "runtime/core/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <functional>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "runtime/loader/shared_pools.h"

namespace tensmith::runtime {
namespace {

using Body = std::function<void(int64_t begin, int64_t end, void* scratch)>;

void run_launch(ThreadPool::Lease&& lease, int64_t tasks, const Body& body, Scratch scratch = {}) {
  const TensmithKernel kernel = [](const void* function, int64_t begin, int64_t end,
                                   void* thread_scratch) {
    (*static_cast<const Body*>(function))(begin, end, thread_scratch);
  };
  lease.run({.kernel = kernel, .arguments = &body, .tasks = tasks}, scratch);
}

bool check_each_task_runs_once(ThreadPool& pool, int64_t tasks) {
  std::vector<int> visits(tasks);
  run_launch(ThreadPool::Lease(pool), tasks, [&](int64_t begin, int64_t end, void* /*scratch*/) {
    for (int64_t task = begin; task < end; ++task) ++visits.at(task);
  });
  return std::ranges::count(visits, 1) == tasks;
}

// Launches until every thread has run a task, and returns whether each had distinct scratch memory.
bool check_all_threads_participate(ThreadPool& pool) {
  std::vector<char> memory(pool.thread_count());
  std::mutex mutex;
  std::set<std::pair<void*, std::thread::id>> seen;
  const Body record = [&](int64_t /*begin*/, int64_t /*end*/, void* scratch) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::lock_guard lock(mutex);
    seen.emplace(scratch, std::this_thread::get_id());
  };
  for (int attempt = 0; attempt < 2000 && seen.size() < memory.size(); ++attempt) {
    run_launch(ThreadPool::Lease(pool), 64, record, {memory.data(), 1});
  }
  return std::ranges::equal(seen, memory, [](const auto& use, char& thread_scratch) {
    return use.first == &thread_scratch;
  });
}

TEST(ThreadPool, ParksAndResumesWorkers) {
  ThreadPool pool(2);
  {
    ThreadPool::Lease lease(pool);
    lease.run({.kernel = [](const void*, int64_t, int64_t, void*) {}, .tasks = 2}, {});
    lease.park_workers();
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);  // Spinning would use all 200 ms.
  }
  EXPECT_TRUE(check_all_threads_participate(pool));
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (int64_t tasks = 0; tasks < 300; ++tasks) {
      ASSERT_TRUE(check_each_task_runs_once(pool, tasks)) << tasks << " on " << threads;
    }
  }
}

TEST(ThreadPool, SupportsTaskCountAbove32Bits) {
  constexpr int64_t kTasks = (int64_t{1} << 40U) + 5;
  ThreadPool pool(3);
  std::atomic<int64_t> covered = 0;
  run_launch(ThreadPool::Lease(pool), kTasks, [&](int64_t begin, int64_t end, void* /*scratch*/) {
    EXPECT_TRUE(begin < end && end <= kTasks);
    covered += end - begin;
  });
  EXPECT_EQ(covered, kTasks);
}

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(4);
  EXPECT_TRUE(check_all_threads_participate(pool));
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_TRUE(check_all_threads_participate(pool));
}

TEST(ThreadPool, RunsOnCallingThreadWhenAlreadyLeased) {
  ThreadPool pool(4);
  ThreadPool::Lease first(pool);
  first.run({}, {});
  const auto caller = std::this_thread::get_id();
  int64_t on_caller = 0;
  run_launch(ThreadPool::Lease(pool), 100, [&](int64_t begin, int64_t end, void* /*scratch*/) {
    if (std::this_thread::get_id() == caller) on_caller += end - begin;
  });
  EXPECT_EQ(on_caller, 100);
}

TEST(ThreadPool, SupportsConcurrentCallers) {
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int tasks = 1; tasks < 300; ++tasks) {
        EXPECT_TRUE(check_each_task_runs_once(*get_shared_pool(3), tasks));
      }
    });
  }
}

TEST(ThreadPool, IsSharedByThreadCount) {
  const auto pool = get_shared_pool(2);
  EXPECT_EQ(pool, get_shared_pool(2));
  EXPECT_EQ(get_shared_pool(3)->thread_count(), 3);
}

TEST(ThreadPool, RestartsWorkersInForkedChild) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after a fork";
#endif
  const auto pool = get_shared_pool(3);
  ThreadPool::Lease held_across_the_fork(*pool);
  held_across_the_fork.run({}, {});
  const pid_t child = fork();
  if (child == 0) _exit(check_all_threads_participate(*pool) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tensmith::runtime
