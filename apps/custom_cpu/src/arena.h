// Device memory: a first-fit allocator over one mapping.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>

namespace custom_cpu {

class Arena {
 public:
  // Pages are committed only when written.
  static constexpr int64_t kBytes = int64_t{4} << 30U;

  Arena()
      : start_(static_cast<char*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (start_ == MAP_FAILED) throw std::bad_alloc();
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { munmap(start_, kBytes); }

  void* allocate(int64_t bytes) {
    constexpr int64_t kAlignment = 256;
    if (bytes > kBytes) throw std::bad_alloc();
    bytes = (std::max<int64_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
    const std::lock_guard lock(mutex_);
    int64_t gap = 0;
    for (const auto& [offset, length] : blocks_) {
      if (offset - gap >= bytes) break;
      gap = offset + length;
    }
    if (kBytes - gap < bytes) throw std::bad_alloc();
    blocks_[gap] = bytes;
    return start_ + gap;
  }

  void release(void* address) {
    const std::lock_guard lock(mutex_);
    blocks_.erase(static_cast<char*>(address) - start_);
  }

  bool contains(const void* address, int64_t bytes) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start_);
    return offset <= kBytes && bytes <= kBytes - static_cast<int64_t>(offset);
  }

  int64_t count_free_bytes() {
    const std::lock_guard lock(mutex_);
    int64_t remaining = kBytes;
    for (const auto& [offset, length] : blocks_) remaining -= length;
    return remaining;
  }

 private:
  char* start_;
  std::mutex mutex_;
  std::map<int64_t, int64_t> blocks_;  // Lengths by offset.
};

}  // namespace custom_cpu
