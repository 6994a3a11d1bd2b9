#include "records/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace tensmith::records {
namespace {

constexpr int kPollTimeoutMilliseconds = 20;
constexpr int kPipeBytes = 1 << 20;

}  // namespace

File::File(int descriptor, std::string name)
    : name_(std::move(name)), descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) throw_system_error();
  can_seek_ = S_ISREG(status.st_mode);
  if (can_seek_) start_offset_ = lseek(descriptor_, 0, SEEK_CUR);
  // A larger pipe buffer reduces context switches. A failure to resize it is harmless.
  if (S_ISFIFO(status.st_mode) && fcntl(descriptor_, F_GETPIPE_SZ) < kPipeBytes) {
    fcntl(descriptor_, F_SETPIPE_SZ, kPipeBytes);
  }
}

File::~File() { close(descriptor_); }

size_t File::read(std::span<char> target) {
  if (is_eof_) return 0;
  ssize_t count = 0;
  if (can_seek_) {
    // Uses pread, since the descriptor's file offset is shared with forked processes.
    count = pread(descriptor_, target.data(), target.size(), start_offset_ + offset_);
  } else {
    // Before a FIFO has a writer, read returns EOF, but poll does not report it as readable.
    pollfd poll_request{descriptor_, POLLIN, 0};
    count = poll(&poll_request, 1, kPollTimeoutMilliseconds);
    if (count == 0) return 0;
    if (count > 0) count = ::read(descriptor_, target.data(), target.size());
  }
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return 0;
    throw_system_error();
  }
  is_eof_ = count == 0;
  offset_ += count;
  return count;
}

void File::seek(uint64_t offset) {
  offset_ = offset;
  is_eof_ = false;
}

void File::throw_system_error() const {
  const std::error_code code(errno, std::generic_category());
  throw std::system_error(code, fmt::format("{}, byte {}", name_, offset_));
}

}  // namespace tensmith::records
