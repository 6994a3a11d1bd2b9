#pragma once

#include <filesystem>
#include <memory>

namespace tensmith::onnx {

// A read-only mapping of an entire file, which is unmapped with the last reference to `data`.
struct MappedFile {
  std::shared_ptr<const std::byte> data;
  size_t size = 0;
};

// Throws std::system_error.
MappedFile map_file(const std::filesystem::path& path);

}  // namespace tensmith::onnx
