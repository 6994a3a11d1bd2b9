#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

namespace tensmith::onnx {

MappedFile map_file(const std::filesystem::path& path) {
  auto throw_system_error = [&](std::error_code cause) {
    throw std::system_error(cause, "cannot read \"" + path.string() + "\"");
  };
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) throw_system_error(error);
  if (size == 0) return {};
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw_system_error({errno, std::generic_category()});
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  error = {errno, std::generic_category()};
  close(file);
  if (start == MAP_FAILED) throw_system_error(error);
  return {{static_cast<const std::byte*>(start), [=](const std::byte*) { munmap(start, size); }},
          size};
}

}  // namespace tensmith::onnx
