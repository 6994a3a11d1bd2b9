#pragma once

#include <cstddef>
#include <functional>

namespace tensmith {

// Calls `run_job` with each index below `job_count`, on this thread and up to `thread_count - 1`
// others, which share its Cancellation. Rethrows a job's exception once all threads have ended.
void run_parallel_jobs(size_t job_count, size_t thread_count,
                       const std::function<void(size_t)>& run_job);

}  // namespace tensmith
