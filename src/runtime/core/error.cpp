#include "runtime/core/error.h"

#include "name_tables.h"

namespace tensmith::runtime {

constexpr size_t kMaxTokenBytes = 48;

Error& Error::raise(const char* kind) {
  kind_ = kind;
  length_ = 0;
  return *this;
}

Error& Error::raise_out_of_memory(size_t bytes) {
  return raise("MemoryError") << "out of memory: cannot allocate " << static_cast<int64_t>(bytes)
                              << " bytes for the model";
}

Error& Error::append(const char* text, size_t length) {
  auto* resized = static_cast<char*>(__builtin_realloc(text_, length_ + length + 1));
  if (resized == nullptr) return *this;
  text_ = resized;
  __builtin_memcpy(text_ + length_, text, length);
  length_ += length;
  text_[length_] = '\0';
  return *this;
}

Error& Error::operator<<(int64_t number) {
  char token[kMaxTokenBytes];
  __builtin_snprintf(token, sizeof token, "%ld", number);
  return *this << token;
}

Error& Error::operator<<(DLDataType dtype) {
  char token[kMaxTokenBytes];
  ffi::write_name(dtype, token, sizeof token);
  return *this << token;
}

Error& Error::operator<<(DLDevice device) {
  char token[kMaxTokenBytes];
  ffi::write_name(device, token, sizeof token);
  return *this << token;
}

}  // namespace tensmith::runtime
