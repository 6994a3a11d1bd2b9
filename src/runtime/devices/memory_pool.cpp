#include "runtime/devices/memory_pool.h"

#include <tensmith/ffi/tensor_stream.h>

#include <algorithm>
#include <bit>

#include "runtime/core/support.h"

namespace tensmith::runtime {
namespace {

struct PooledBuffer : NonCopyable {
  PooledBuffer(std::shared_ptr<MemoryPool> pool, MemoryPool::Block block)
      : pool(std::move(pool)), block(std::move(block)) {}
  ~PooledBuffer() {
    if (tensor != nullptr && tensmith_ffi_tensor_is_shared(tensor) != 0) {
      pool->quarantine(std::move(block));
    } else {
      pool->release(std::move(block));
    }
  }

  std::shared_ptr<MemoryPool> pool;
  MemoryPool::Block block;
  const TensmithObject* tensor = nullptr;  // The owner of this buffer.
};

}  // namespace

int64_t MemoryPool::round_to_size_class(int64_t bytes) {
  constexpr int64_t kMinBlockBytes = 512;
  constexpr int64_t kSizesPerDoubling = 8;
  if (bytes <= kMinBlockBytes) return kMinBlockBytes;
  if (bytes > INT64_MAX / 2) return bytes;
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes)) / kSizesPerDoubling;
  return (bytes + step - 1) / step * step;
}

MemoryPool::Block MemoryPool::acquire(int64_t bytes, uint64_t stream) {
  // Idle blocks are freed when they exceed both of these limits.
  constexpr int64_t kMaxIdleBytes = int64_t{256} << 20U;
  constexpr int64_t kMaxIdleBlocks = 4;
  // These amortize one synchronization over many calls.
  constexpr int64_t kMaxQuarantinedBytes = int64_t{256} << 20U;
  constexpr int64_t kMaxQuarantinedBlocksPerSize = 32;
  bytes = round_to_size_class(bytes);
  const std::lock_guard lock(mutex_);
  std::vector<Block>& idle_blocks = idle_[{stream, bytes}];
  if (idle_blocks.empty() &&
      (quarantined_bytes_ > kMaxQuarantinedBytes ||
       std::ranges::count(quarantined_, bytes, &Block::bytes) >= kMaxQuarantinedBlocksPerSize))
    end_quarantine();
  if (!idle_blocks.empty()) {
    Block block = std::move(idle_blocks.back());
    idle_blocks.pop_back();
    idle_bytes_ -= bytes;
    return block;
  }
  if (idle_bytes_ > kMaxIdleBytes && idle_bytes_ / kMaxIdleBlocks > bytes) free_idle_blocks();
  auto allocate = [&] {
    return Block{device_.create_object<void, &DeviceTable::allocate, &DeviceTable::release>(bytes),
                 bytes, stream};
  };
  try {
    return allocate();
  } catch (const ffi::Error& error) {
    if (error.kind() != "MemoryError" || idle_bytes_ + quarantined_bytes_ == 0) throw;
  }
  free_idle_blocks();
  return allocate();
}

void MemoryPool::release(Block block) {
  const std::lock_guard lock(mutex_);
  idle_bytes_ += block.bytes;
  idle_[{block.stream, block.bytes}].push_back(std::move(block));
}

void MemoryPool::quarantine(Block block) {
  const std::lock_guard lock(mutex_);
  quarantined_bytes_ += block.bytes;
  quarantined_.push_back(std::move(block));
}

void MemoryPool::end_quarantine() {
  device_.call<&DeviceTable::finish>();
  for (Block& block : quarantined_) idle_[{block.stream, block.bytes}].push_back(std::move(block));
  quarantined_.clear();
  idle_bytes_ += std::exchange(quarantined_bytes_, 0);
}

void MemoryPool::free_idle_blocks() {
  end_quarantine();
  idle_.clear();
  idle_bytes_ = 0;
}

ffi::Tensor wrap_pooled_block(std::shared_ptr<MemoryPool> pool, MemoryPool::Block block,
                              const DLTensor& layout, bool is_read_only) {
  auto owner = std::make_unique<PooledBuffer>(std::move(pool), std::move(block));
  PooledBuffer& buffer = *owner;
  ffi::Tensor tensor = ffi::Tensor::wrap(layout, std::move(owner), is_read_only);
  buffer.tensor = tensor.handle();
  return tensor;
}

}  // namespace tensmith::runtime
