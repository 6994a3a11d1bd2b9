#pragma once

#include <memory>

#include "runtime/core/thread_pool.h"

namespace tensmith::runtime {

// Models with the same thread count share a pool, which is destroyed with its last reference.
std::shared_ptr<ThreadPool> get_shared_pool(int threads);

}  // namespace tensmith::runtime
