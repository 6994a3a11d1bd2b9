// Objects that share one allocation with their variable-sized data.
#pragma once

#include <tensmith/ffi/guard.h>

#include <cstdlib>
#include <cstring>

namespace tensmith::ffi {

using detail::fail;
using detail::guard;
using detail::guard_pointer;

inline void free_object(TensmithObject* object) { std::free(object); }

// The size of `count` items, which throws instead of wrapping.
inline size_t compute_array_bytes(size_t count, size_t item_size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > PTRDIFF_MAX) {
    fail("MemoryError", "the byte size of " + std::to_string(count) + " items exceeds PTRDIFF_MAX");
  }
  return bytes;
}

// A `Layout` of which only the header is set, followed by `tail_bytes` more.
template <class Layout>
Layout* allocate_object(int32_t type, size_t tail_bytes,
                        void (*destroy)(TensmithObject*) = free_object) {
  void* block = std::malloc(sizeof(Layout) + tail_bytes);
  if (block == nullptr) {
    fail("MemoryError", "cannot allocate " + std::to_string(tail_bytes) + " bytes");
  }
  *static_cast<TensmithObject*>(block) = {1, type, 0, destroy};
  return static_cast<Layout*>(block);
}

// A bump allocator over the bytes after an object. Reserve in decreasing order of alignment.
class TrailingStorage {
 public:
  template <class Layout>
  explicit TrailingStorage(Layout* object) : next_(reinterpret_cast<char*>(object + 1)) {}

  template <class T>
  T* reserve(size_t count) {
    return reinterpret_cast<T*>(std::exchange(next_, next_ + count * sizeof(T)));
  }

  // Reserves text.size() + 1 bytes, including the NUL.
  TensmithText copy_string(std::string_view text) {
    char* copied = reserve<char>(text.size() + 1);
    copied[text.copy(copied, text.size())] = '\0';
    return {copied, text.size()};
  }

 private:
  char* next_;
};

inline std::string_view value_or(const char* text, const char* fallback) {
  return text != nullptr ? text : fallback;
}

// A scope guard that calls a C destructor unless it is canceled.
class PendingRelease {
 public:
  PendingRelease(void* owner, void (*release)(void*)) : owner_(owner), release_(release) {}
  PendingRelease(const PendingRelease&) = delete;
  PendingRelease& operator=(const PendingRelease&) = delete;
  ~PendingRelease() {
    if (release_ != nullptr) release_(owner_);
  }
  void cancel() { release_ = nullptr; }

 private:
  void* owner_;
  void (*release_)(void*);
};

}  // namespace tensmith::ffi
