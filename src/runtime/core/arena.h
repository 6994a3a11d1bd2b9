// Workspace memory that is reused across calls, so that a call allocates nothing but its outputs.
#pragma once

#include "runtime/core/support.h"

namespace tensmith::runtime {

class Arena : public HeapObject {
 public:
  ~Arena();

  // Returns cache-line-aligned memory, or null on failure.
  void* allocate(size_t bytes);
  void release(void* memory);
  void release_all();

 private:
  struct Block;

  Block* blocks_ = nullptr;  // Smallest first.
};

// One arena per concurrent call. Lock-free, so a fork cannot leave a mutex locked.
class ArenaCache : NonCopyable {
 public:
  ~ArenaCache();

  Arena* acquire();  // Null if allocation fails.
  void release(Arena* arena);

 private:
  Atomic<Arena*> idle_[64];
};

}  // namespace tensmith::runtime
