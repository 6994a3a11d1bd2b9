#include "runtime/loader/shared_pools.h"

#include <pthread.h>

#include <map>
#include <mutex>

namespace tensmith::runtime {

std::shared_ptr<ThreadPool> get_shared_pool(int threads) {
  static std::mutex mutex;
  [[maybe_unused]] static const int atfork_status =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  static auto& pools = *new std::map<int, std::weak_ptr<ThreadPool>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

}  // namespace tensmith::runtime
