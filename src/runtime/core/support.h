// Freestanding replacements for the C++ standard library. The core is linked into every model,
// which depends only on libc, so it uses no exceptions and no system headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace tensmith::runtime {

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

inline constexpr size_t kCacheLineBytes = 64;

// Returns null on failure. Release the memory with `free`.
void* allocate_aligned(size_t bytes, size_t alignment = kCacheLineBytes);

class NonCopyable {
 public:
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

// `new` returns null on allocation failure.
struct HeapObject : NonCopyable {
  // Two cache lines, because of the adjacent-line prefetcher.
  static constexpr size_t kAlignment = 2 * kCacheLineBytes;

  static void* operator new(size_t bytes) noexcept { return allocate_aligned(bytes, kAlignment); }
  static void operator delete(void* memory) noexcept { __builtin_free(memory); }
};

enum MemoryOrder {
  kRelaxed = __ATOMIC_RELAXED,
  kAcquire = __ATOMIC_ACQUIRE,
  kRelease = __ATOMIC_RELEASE,
  kSeqCst = __ATOMIC_SEQ_CST,
};

// T is an integer or a pointer, and starts as zero.
template <typename T>
class Atomic {
 public:
  template <MemoryOrder Ordering = kSeqCst>
  T load() const {
    return __atomic_load_n(&value_, Ordering);
  }
  template <MemoryOrder Ordering = kSeqCst>
  void store(T value) {
    __atomic_store_n(&value_, value, Ordering);
  }
  T exchange(T value) { return __atomic_exchange_n(&value_, value, kSeqCst); }
  T fetch_add(T amount) { return __atomic_fetch_add(&value_, amount, kSeqCst); }
  // On failure, `expected` receives the current value.
  bool compare_exchange(T& expected, T value) {
    return __atomic_compare_exchange_n(&value_, &expected, value, false, kSeqCst, kSeqCst);
  }

 private:
  T value_{};
};

// Uninitialized buffer with inline storage for kInlineCapacity items, so that typical calls do not
// allocate. data() is null if heap allocation fails.
template <typename T, size_t kInlineCapacity = 8>
class SmallBuffer : NonCopyable {
 public:
  explicit SmallBuffer(size_t size)
      : items_(size > kInlineCapacity ? static_cast<T*>(__builtin_calloc(size, sizeof(T[1])))
                                      : inline_items_) {}
  ~SmallBuffer() {
    if (items_ != inline_items_) __builtin_free(static_cast<void*>(items_));
  }

  T* data() const { return items_; }
  T& operator[](size_t index) const { return items_[index]; }

 private:
  T inline_items_[kInlineCapacity];
  T* items_;
};

}  // namespace tensmith::runtime
