#include "library_file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "library_image.h"

namespace tensmith::ffi {
namespace {

#if defined(__aarch64__)
constexpr int kThisMachine = EM_AARCH64;
#else
constexpr int kThisMachine = EM_X86_64;
#endif

[[noreturn]] void throw_open_error(const std::string& path, int code) {
  const char* kind = "OSError";
  if (code == ENOENT) kind = "FileNotFoundError";
  if (code == EACCES) kind = "PermissionError";
  if (code == EISDIR) kind = "IsADirectoryError";
  if (code == ENOTDIR) kind = "NotADirectoryError";
  throw LoadError(kind, path, std::generic_category().message(code));
}

[[noreturn]] void throw_os_error(const char* reason) { throw Error("OSError", reason, {}); }

void check_loadable(const LibraryImage& image, uint64_t file_bytes) {
  const Elf64_Ehdr& header = image.get_header();
  if (header.e_type != ET_DYN) throw_os_error("it is not a 64-bit shared library");
  // dlopen would misreport this as a missing file.
  if (header.e_machine != kThisMachine) {
    throw_os_error(header.e_machine == EM_AARCH64  ? "it was compiled for another CPU (AArch64)"
                   : header.e_machine == EM_X86_64 ? "it was compiled for another CPU (x86-64)"
                                                   : "it was compiled for another CPU");
  }
  for (const Elf64_Phdr& segment : image.get_segments()) {
    if (segment.p_filesz > file_bytes - std::min(segment.p_offset, file_bytes))
      throw_corrupt_library();
  }
}

// dlopen caches libraries by name, even after a rebuild. If `path` is already loaded, this returns
// an equivalent path that encodes the file's device and inode.
std::string make_unique_dlopen_path(const std::filesystem::path& path, const LibraryFile& file) {
  void* loaded = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (loaded == nullptr) return path;
  dlclose(loaded);
  std::string unique_path = path.parent_path();
  for (uint64_t bits : {std::get<0>(file.identity), std::get<1>(file.identity)}) {
    for (; bits != 0; bits /= 4) unique_path += "/." + std::string(bits % 4, '/');
    unique_path += "/.////";
  }
  return unique_path + "/" + path.filename().string();
}

// Errors name `path`.
void* call_dlopen(const std::string& path, const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw LoadError("OSError", path, dlerror());
  return library;
}

int create_executable_memfd() {
  // MFD_EXEC. Linux before 6.3 rejects it, and makes every such file executable.
  constexpr unsigned kMfdExec = 0x10;
  const int descriptor = memfd_create("tensmith", MFD_CLOEXEC | kMfdExec);
  return descriptor < 0 && errno == EINVAL ? memfd_create("tensmith", MFD_CLOEXEC) : descriptor;
}

void* open_copy_in_memory(const std::string& path) {
  auto require_success = [&](ssize_t result) {
    if (result >= 0) return result;
    const std::string cause = std::generic_category().message(errno);
    throw LoadError(
        "OSError", path,
        "its file system is mounted noexec, and copying it to executable memory failed: " + cause);
  };
  const FileDescriptor source(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (source < 0) throw_open_error(path, errno);
  const FileDescriptor copy(create_executable_memfd());
  require_success(copy);
  while (require_success(TEMP_FAILURE_RETRY(sendfile(copy, source, nullptr, INT32_MAX))) > 0) {
  }
  const std::string name = "/proc/self/fd/" + std::to_string(copy);
  return call_dlopen(path, make_unique_dlopen_path(name, read_library_file(name)));
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

// Without O_NONBLOCK, opening a FIFO would block.
MappedFile::MappedFile(const std::string& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) throw_open_error(path, errno);
  if (S_ISDIR(status.st_mode)) throw_open_error(path, EISDIR);
  const size_t size = status.st_size;
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (data == MAP_FAILED) throw_open_error(path, errno);
  bytes_ = {static_cast<uint8_t*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void* open_unloadable_library(const std::string& path, const LibraryFile& file) {
  if (file.is_noexec) return open_copy_in_memory(path);
  // Given a bare name, dlopen would search the system's directories instead of the current one.
  return call_dlopen(path, make_unique_dlopen_path(std::filesystem::absolute(path), file));
}

void* open_library(const std::string& path, const LibraryFile& file) {
  if (!file.is_noexec) return open_unloadable_library(path, file);
  // dlopen cannot detect two copies of one file. A constructor may load another library.
  static std::recursive_mutex mutex;
  static auto& copies = *new std::map<decltype(file.identity), void*>;
  const std::lock_guard lock(mutex);
  void*& library = copies[file.identity];
  if (library == nullptr) {
    library = open_copy_in_memory(path);
    open(path.c_str(), O_PATH | O_CLOEXEC);  // Never closed, so that no file reuses the inode.
  }
  return library;
}

LibraryFile read_library_file(const std::string& path) {
  const MappedFile mapping(path, O_RDONLY);
  struct stat status{};
  if (fstat(mapping.get_descriptor(), &status) != 0) throw_open_error(path, errno);
  struct statvfs mount{};
  LibraryFile file{.identity = {status.st_dev, status.st_ino},
                   .is_noexec = fstatvfs(mapping.get_descriptor(), &mount) == 0 &&
                                (mount.f_flag & ST_NOEXEC) != 0};
  try {
    LibraryImage image(mapping.get_bytes());
    check_loadable(image, mapping.get_bytes().size());
    auto symbols = image.read_dynamic_symbols();
    if (symbols.empty()) throw_os_error("it has no table of dynamic symbols");
    for (auto& [name, symbol] : symbols) {
      auto& names = symbol.st_shndx == SHN_UNDEF ? file.imported_symbols : file.defined_symbols;
      names.push_back(std::move(name));
    }
  } catch (const Error& reason) {
    throw LoadError(reason.kind(), path, reason.message());
  }
  return file;
}

}  // namespace tensmith::ffi
