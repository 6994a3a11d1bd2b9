#pragma once

#include <tensmith/ffi/error.h>

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace tensmith::ffi {

// Keeps the parts of its message, so that a caller can name the library differently.
struct LoadError : Error {
  LoadError(std::string_view kind, const std::string& file, const std::string& cause)
      : Error(kind, "cannot load " + file + ": " + cause, {}), path(file), reason(cause) {}
  std::string path;
  std::string reason;
};

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  operator int() const { return descriptor_; }  // NOLINT(google-explicit-constructor)

 private:
  int descriptor_;
};

// A read-only mapping of a whole file. `flags` are those of open.
class MappedFile {
 public:
  MappedFile(const std::string& path, int flags);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  int get_descriptor() const { return descriptor_; }
  std::span<const uint8_t> get_bytes() const { return bytes_; }

 private:
  FileDescriptor descriptor_;
  std::span<uint8_t> bytes_;
};

// Reads a shared library's ELF metadata without running its code.
struct LibraryFile {
  std::vector<std::string> defined_symbols;
  std::vector<std::string> imported_symbols;
  std::tuple<uint64_t, uint64_t> identity;  // Device and inode.
  bool is_noexec = false;                   // The mount has the noexec flag.
};

// Throws OSError unless the file is a complete shared library. dlopen itself crashes with SIGBUS on
// a truncated file.
[[nodiscard]] LibraryFile read_library_file(const std::string& path);

// dlopen's handle for the file that is at `path` now, which the caller may close. A file on a
// noexec file system, as TMPDIR often is, is loaded from a copy in memory.
[[nodiscard]] void* open_unloadable_library(const std::string& path, const LibraryFile& file);

// Opens a library that stays loaded and whose static data must be unique.
[[nodiscard]] void* open_library(const std::string& path, const LibraryFile& file);

}  // namespace tensmith::ffi
