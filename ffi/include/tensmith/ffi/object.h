#pragma once

#include <tensmith/ffi/c_api.h>

#include <utility>

namespace tensmith::ffi {

// Transfers one reference to a constructor. The object must have the matching type.
struct Adopt {
  TensmithObject* object;
};

// One reference to a reference-counted object: the base of Tensor, Function, Array and the like. A
// default-constructed or moved-from one is empty, and may only be tested, assigned or destroyed.
class Object {
 public:
  Object() = default;
  explicit Object(Adopt adopted) noexcept : object_(adopted.object) {}
  Object(const Object& other) noexcept : object_(tensmith_ffi_retain(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { tensmith_ffi_release(object_); }

  explicit operator bool() const noexcept { return object_ != nullptr; }
  [[nodiscard]] TensmithObject* handle() const noexcept { return object_; }
  [[nodiscard]] TensmithObject* release() noexcept { return std::exchange(object_, nullptr); }

 protected:
  template <class Layout>
  [[nodiscard]] Layout& body() const noexcept {
    return *reinterpret_cast<Layout*>(object_);
  }

 private:
  TensmithObject* object_ = nullptr;
};

}  // namespace tensmith::ffi
