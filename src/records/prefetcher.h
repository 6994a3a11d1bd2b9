#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>

#include "records/chunk.h"

namespace dmlc {
template <class T>
class ThreadedIter;
}

namespace tensmith::records {

// Fills a bounded queue of chunks on a background thread, until a chunk has `is_last` set.
class Prefetcher {
 public:
  // `fill` must not throw, since dmlc would rethrow the exception before returning earlier chunks.
  explicit Prefetcher(std::function<void(Chunk&)> fill);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  // The result is valid until the next call.
  const Chunk& pop_chunk();

  // A forked child process has no background thread, and may only destroy the prefetcher.
  bool is_owned_by_current_process() const;

 private:
  std::unique_ptr<dmlc::ThreadedIter<Chunk>> chunks_;
  pid_t owner_pid_;
};

}  // namespace tensmith::records
