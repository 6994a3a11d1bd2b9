#include "records/input_stream.h"

#include <zlib.h>

#include "records/errors.h"

namespace tensmith::records {
namespace {

constexpr size_t kCompressedBlockBytes = 1 << 16;
constexpr size_t kHeadBytes = 256;
constexpr int kGzipWrapper = 16;

bool has_zlib_header(std::string_view head) {
  if (head.size() < 2) return false;
  const auto method = static_cast<uint8_t>(head[0]);
  return (method & 0x8f) == Z_DEFLATED && (method * 256 + static_cast<uint8_t>(head[1])) % 31 == 0;
}

bool is_control_character(char byte) { return static_cast<uint8_t>(byte) < '\t'; }

}  // namespace

Compression detect_compression(Format format, std::string_view head, bool at_eof) {
  using enum Compression;
  if (!at_eof && head.size() < (is_text(format) ? 2 : kMaxHeaderBytes)) {
    return is_text(format) && head == "\n" ? kNone : kDetect;
  }
  // Checked first, because a TFRecord's length field may match a gzip or zlib header.
  if (!is_text(format) && is_record_start(format, head)) return kNone;
  if (head.starts_with("\x1f\x8b")) return kGzip;
  if (!has_zlib_header(head)) return kNone;
  if (!is_text(format)) return kZlib;
  // Text may start with a valid zlib header ("x^" or "80"), but contains no control characters.
  if (head[0] != 'x') return kNone;
  if (head[1] == '\x9c' || std::ranges::any_of(head.substr(0, kHeadBytes), is_control_character))
    return kZlib;
  return at_eof || head.size() >= kHeadBytes ? kNone : kDetect;
}

InputStream::InputStream(int descriptor, std::string name, Format format, Compression compression,
                         uint64_t start)
    : file_(descriptor, std::move(name)),
      format_(format),
      compression_(compression),
      bytes_to_skip_(start) {}

InputStream::~InputStream() {
  if (inflater_) inflateEnd(inflater_.get());
}

std::string InputStream::format_location(uint64_t offset) const {
  return fmt::format("{}, byte {}{}", file_.name(), offset,
                     inflater_ ? " after decompression" : "");
}

size_t InputStream::read(std::span<char> target) {
  if (!is_initialized_ && !try_initialize()) return 0;
  const bool is_skipping = bytes_to_skip_ > 0;
  if (is_skipping) target = target.first(std::min<uint64_t>(target.size(), bytes_to_skip_));
  const size_t count = inflater_ ? read_inflated(target) : read_uncompressed(target);
  if (!is_skipping) return count;
  bytes_to_skip_ -= count;
  if (is_eof_ && bytes_to_skip_ > 0)
    throw_bad_input("the stream ends {} bytes before this offset", bytes_to_skip_);
  return 0;
}

bool InputStream::try_initialize() {
  if (compression_ == Compression::kDetect) {
    read_pending();
    compression_ = detect_compression(format_, pending_.view(), file_.is_eof());
    if (compression_ == Compression::kDetect) return false;
  }
  if (compression_ != Compression::kNone) {
    inflater_ = std::make_unique<z_stream>();
    const int wrapper = compression_ == Compression::kGzip ? kGzipWrapper : 0;
    if (inflateInit2(inflater_.get(), MAX_WBITS + wrapper) != Z_OK) throw std::bad_alloc();
  } else if (file_.can_seek() && bytes_to_skip_ > 0) {
    file_.seek(std::exchange(bytes_to_skip_, 0));
    consumed_bytes_ = pending_.size();
  }
  is_initialized_ = true;
  return true;
}

void InputStream::read_pending() {
  if (consumed_bytes_ == pending_.size()) pending_.resize(consumed_bytes_ = 0);
  const size_t count =
      file_.read({pending_.reserve_tail(kCompressedBlockBytes), kCompressedBlockBytes});
  pending_.resize(pending_.size() + count);
}

size_t InputStream::read_uncompressed(std::span<char> target) {
  if (consumed_bytes_ < pending_.size()) {
    const size_t count = pending_.view().copy(target.data(), target.size(), consumed_bytes_);
    consumed_bytes_ += count;
    return count;
  }
  const size_t count = file_.read(target);
  is_eof_ = file_.is_eof();
  return count;
}

size_t InputStream::read_inflated(std::span<char> target) {
  if (consumed_bytes_ == pending_.size()) read_pending();
  z_stream& stream = *inflater_;
  if (is_between_members_) {
    is_eof_ = file_.is_eof() && consumed_bytes_ == pending_.size();
    if (consumed_bytes_ == pending_.size()) return 0;
    inflateReset(&stream);
  }
  stream.next_in = reinterpret_cast<Bytef*>(pending_.data() + consumed_bytes_);
  stream.avail_in = pending_.size() - consumed_bytes_;
  stream.next_out = reinterpret_cast<Bytef*>(target.data());
  stream.avail_out = target.size();
  const int status = inflate(&stream, Z_NO_FLUSH);
  consumed_bytes_ = pending_.size() - stream.avail_in;
  is_between_members_ = status == Z_STREAM_END;
  // zlib repeats an error on the next call.
  const size_t count = target.size() - stream.avail_out;
  if (count > 0 || status == Z_OK || status == Z_STREAM_END) return count;

  const char* const kind = compression_ == Compression::kGzip ? "gzip" : "zlib";
  const uint64_t offset = file_.offset() - stream.avail_in;
  if (status != Z_BUF_ERROR) {
    throw_bad_input("the {} data is corrupt before byte {} of the file: {}", kind, offset,
                    stream.msg != nullptr ? stream.msg : zError(status));
  }
  if (file_.is_eof())
    throw_bad_input("the {} data is truncated at byte {} of the file", kind, offset);
  return 0;
}

}  // namespace tensmith::records
