// Byte buffers and unaligned loads. All formats and all supported CPUs are little-endian.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

namespace tensmith::records {

template <class T>
T load_unaligned(const char* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

// Unlike std::vector, leaves new capacity uninitialized, and grows with realloc to avoid copies.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  ~Buffer() { std::free(data_); }

  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  char* data() const { return data_; }
  size_t size() const { return size_; }
  std::string_view view() const { return {data_, size_}; }

  void reserve(size_t capacity) {
    if (data_ != nullptr && capacity <= capacity_) return;
    capacity = std::max({capacity, 2 * capacity_, size_t{64}});
    void* reallocated = std::realloc(data_, capacity);
    if (reallocated == nullptr) throw std::bad_alloc();
    data_ = static_cast<char*>(reallocated);
    capacity_ = capacity;
  }

  // Reserves `bytes` after the end, and returns their address. `resize` commits what is written.
  char* reserve_tail(size_t bytes) {
    reserve(size_ + bytes);
    return data_ + size_;
  }
  void resize(size_t size) { size_ = size; }
  char* extend(size_t bytes) {
    char* start = reserve_tail(bytes);
    size_ += bytes;
    return start;
  }

  void append(std::string_view bytes) {
    if (!bytes.empty()) std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
  }
  template <class T>
  void append_value(T value) {
    std::memcpy(extend(sizeof value), &value, sizeof value);
  }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tensmith::records
