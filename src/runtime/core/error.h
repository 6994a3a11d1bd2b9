#pragma once

#include <tensmith/ffi/dlpack_abi.h>

#include "runtime/core/support.h"

namespace tensmith::runtime {

// An error kind and message. A failing function writes one, and returns false or null.
//
//   error.raise("ValueError") << "the rank must be " << 2;
class Error : NonCopyable {
 public:
  ~Error() {
    if (text_ != nullptr) __builtin_free(text_);
  }

  // `kind` names a Python exception.
  Error& raise(const char* kind);
  Error& raise_out_of_memory(size_t bytes);
  Error& append(const char* text, size_t length);
  Error& operator<<(const char* text) { return append(text, __builtin_strlen(text)); }
  Error& operator<<(int64_t number);
  Error& operator<<(DLDataType dtype);
  Error& operator<<(DLDevice device);

  const char* kind() const { return kind_; }
  const char* message() const { return text_ != nullptr ? text_ : "out of memory"; }

 private:
  const char* kind_ = "MemoryError";
  char* text_ = nullptr;
  size_t length_ = 0;
};

}  // namespace tensmith::runtime
