#include "records/sharding.h"

#include "records/errors.h"
#include "records/input_stream.h"

namespace tensmith::records {
namespace {

constexpr size_t kWindowBytes = 1 << 14;

class FileWindow {
 public:
  explicit FileWindow(File& file) : file_(file) {}

  // Returns the bytes from `offset` on: at least kMaxHeaderBytes, except at EOF.
  std::string_view read_at(uint64_t offset) {
    if (offset < start_ || offset + kMaxHeaderBytes > start_ + bytes_.size()) {
      start_ = offset;
      bytes_.resize(0);
      file_.seek(offset);
      while (bytes_.size() < kMaxHeaderBytes && !file_.is_eof()) {
        bytes_.resize(bytes_.size() +
                      file_.read({bytes_.reserve_tail(kWindowBytes), kWindowBytes}));
      }
    }
    return bytes_.view().substr(offset - start_);
  }

 private:
  File& file_;
  Buffer bytes_;
  uint64_t start_ = 0;
};

uint64_t find_line_start(FileWindow& window, uint64_t offset) {
  for (;;) {
    const std::string_view bytes = window.read_at(offset);
    const size_t newline = bytes.find('\n');
    if (newline != std::string_view::npos) return offset + newline + 1;
    if (bytes.empty()) return offset;
    offset += bytes.size();
  }
}

uint64_t find_magic(FileWindow& window, uint64_t offset) {
  for (offset = (offset + 3) / 4 * 4;; offset += 4) {
    const std::string_view bytes = window.read_at(offset);
    if (bytes.empty() || is_record_start(Format::kDmlcRecordIo, bytes)) return offset;
  }
}

}  // namespace

bool is_compressed(File& file, Format format) {
  return detect_compression(format, FileWindow(file).read_at(0), true) != Compression::kNone;
}

uint64_t find_record_start(File& file, Format format, uint64_t target) {
  if (target == 0) return 0;
  FileWindow window(file);
  if (format == Format::kText) return find_line_start(window, target - 1);
  if (format == Format::kDmlcRecordIo) return find_magic(window, target);
  uint64_t offset = 0;
  try {
    for (bool is_start = true; offset < target || !is_start;) {
      const std::string_view header = window.read_at(offset);
      if (header.empty()) break;
      const FrameExtent extent = parse_frame_extent(format, header);
      // The shard that contains a record with an invalid length reports the error.
      offset = std::min<uint64_t>(offset + extent.bytes, INT64_MAX / 2);
      is_start = extent.ends_record;
    }
  } catch (const BadInput& error) {
    throw_bad_input("{}, byte {}: {}", file.name(), offset, error.what());
  }
  return offset;
}

}  // namespace tensmith::records
