#include "support/parallel_jobs.h"

#include <future>
#include <vector>

#include "support/cancellation.h"

namespace tensmith {

void run_parallel_jobs(size_t job_count, size_t thread_count,
                       const std::function<void(size_t)>& run_job) {
  std::atomic<size_t> next_index{0};
  auto run_jobs = [&, cancellation = Cancellation::get_current()] {
    const Cancellation::Scope scope(cancellation);
    for (size_t index = 0; (index = next_index++) < job_count;) {
      throw_if_cancelled();
      run_job(index);
    }
  };
  std::vector<std::future<void>> workers;
  for (size_t thread = 1; thread < std::min(thread_count, job_count); ++thread)
    workers.push_back(std::async(std::launch::async, run_jobs));
  run_jobs();
  for (std::future<void>& worker : workers) {
    constexpr auto kPollInterval = std::chrono::milliseconds(20);
    while (worker.wait_for(kPollInterval) != std::future_status::ready) throw_if_cancelled();
    worker.get();
  }
}

}  // namespace tensmith
