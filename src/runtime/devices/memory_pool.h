// A caching allocator for device memory: driver allocation is slow, and freeing synchronizes.
#pragma once

#include <tensmith/ffi/tensor.h>

#include <map>
#include <mutex>
#include <vector>

#include "runtime/devices/device.h"

namespace tensmith::runtime {

// Stream-ordered reuse: a block is released once its work is enqueued, and is reused only on the
// same stream. A DLPack consumer may use a tensor on any stream, so a shared block is instead
// quarantined until the next device synchronization.
class MemoryPool {
 public:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
    uint64_t stream = 0;
  };

  explicit MemoryPool(const DeviceContext& device) : device_(device) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool() { device_.synchronize(); }

  // Rounds up to a size class, so that dynamic shapes can reuse blocks.
  static int64_t round_to_size_class(int64_t bytes);

  Block acquire(int64_t bytes, uint64_t stream);
  void release(Block block);
  void quarantine(Block block);

 private:
  void end_quarantine();
  void free_idle_blocks();

  const DeviceContext& device_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, int64_t>, std::vector<Block>> idle_;  // By stream and size.
  int64_t idle_bytes_ = 0;
  std::vector<Block> quarantined_;
  int64_t quarantined_bytes_ = 0;
};

// A tensor over `block`, which is released to `pool` with the tensor's last reference.
ffi::Tensor wrap_pooled_block(std::shared_ptr<MemoryPool> pool, MemoryPool::Block block,
                              const DLTensor& layout, bool is_read_only = false);

}  // namespace tensmith::runtime
