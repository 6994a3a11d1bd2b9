#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tensmith::records {

// Reads a file, pipe or terminal through a duplicated file descriptor.
class File {
 public:
  File(int descriptor, std::string name);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // Polls a pipe with a short timeout, so that the caller can check for Ctrl-C, its own timeout or
  // cancellation. A result of 0 therefore means EOF only if is_eof().
  size_t read(std::span<char> target);
  bool is_eof() const { return is_eof_; }

  // Offsets are relative to the descriptor's file offset at construction.
  uint64_t offset() const { return offset_; }
  bool can_seek() const { return can_seek_; }
  void seek(uint64_t offset);

  const std::string& name() const { return name_; }

 private:
  [[noreturn]] void throw_system_error() const;

  std::string name_;
  int descriptor_;
  bool can_seek_ = false;
  bool is_eof_ = false;
  uint64_t start_offset_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace tensmith::records
