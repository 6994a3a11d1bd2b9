#include "records/framing.h"

#include <dmlc/recordio.h>

#include <bit>

#include "records/crc32c.h"
#include "records/errors.h"

namespace tensmith::records {
namespace {

using RecordIo = dmlc::RecordIOWriter;

constexpr uint32_t kMagic = RecordIo::kMagic;
constexpr size_t kPartHeaderBytes = 8;
constexpr size_t kMaxPartBytes = (size_t{1} << 29) - 1;
enum PartFlag : uint32_t { kFull, kFirst, kMiddle, kLast };

constexpr size_t kTfHeaderBytes = 12;
constexpr size_t kTfFooterBytes = 4;

uint32_t compute_masked_crc(std::string_view bytes) {
  return std::rotr(compute_crc32c(bytes), 15) + 0xa282ead8;
}

size_t compute_padded_length(size_t length) { return (length + 3) / 4 * 4; }

bool is_tf_header(const char* header) {
  return compute_masked_crc({header, 8}) == load_unaligned<uint32_t>(header + 8);
}

uint64_t parse_tf_length(const char* header) {
  if (!is_tf_header(header)) {
    throw_bad_input(
        "the record's length fails its checksum; the data is corrupt, or is not TFRecord");
  }
  return load_unaligned<uint64_t>(header);
}

struct Part {
  uint32_t flag;
  size_t length;
  bool is_last_part() const { return flag == kFull || flag == kLast; }
};

Part parse_part_header(const char* header) {
  if (load_unaligned<uint32_t>(header) != kMagic) {
    throw_bad_input("RecordIO's magic number is missing; the data is corrupt, or is not RecordIO");
  }
  const auto word = load_unaligned<uint32_t>(header + 4);
  return {RecordIo::DecodeFlag(word), RecordIo::DecodeLength(word)};
}

// dmlc's writer splits a payload at each aligned magic number, and nowhere else.
bool is_dmlc_part(std::string_view data, bool is_last) {
  for (size_t offset = 0; offset + sizeof kMagic <= data.size(); offset += sizeof kMagic) {
    if (load_unaligned<uint32_t>(&data[offset]) == kMagic) return false;
  }
  return is_last || data.size() % sizeof kMagic == 0;
}

class BufferOutputStream final : public dmlc::Stream {
 public:
  explicit BufferOutputStream(Buffer& stream) : stream_(stream) {}
  size_t Read(void* /*target*/, size_t /*size*/) override { return 0; }
  void Write(const void* bytes, size_t size) override {
    stream_.append({static_cast<const char*>(bytes), size});
  }

 private:
  Buffer& stream_;
};

void append_sagemaker_parts(std::string_view payload, Buffer& stream) {
  for (bool is_first = true; is_first || !payload.empty(); is_first = false) {
    const std::string_view part = payload.substr(0, kMaxPartBytes);
    payload.remove_prefix(part.size());
    const PartFlag flag =
        payload.empty() ? (is_first ? kFull : kLast) : (is_first ? kFirst : kMiddle);
    stream.append_value(kMagic);
    stream.append_value(RecordIo::EncodeLRec(flag, part.size()));
    stream.append(part);
    stream.append({"\0\0\0", compute_padded_length(part.size()) - part.size()});
  }
}

}  // namespace

bool is_record_start(Format format, std::string_view header) {
  if (format == Format::kTfRecord)
    return header.size() >= kTfHeaderBytes && is_tf_header(header.data());
  return header.size() >= kPartHeaderBytes && load_unaligned<uint32_t>(header.data()) == kMagic &&
         parse_part_header(header.data()).flag <= kFirst;
}

FrameExtent parse_frame_extent(Format format, std::string_view header) {
  if (header.size() < (format == Format::kTfRecord ? kTfHeaderBytes : kPartHeaderBytes)) {
    throw_bad_input("the stream is truncated {} bytes into a record header", header.size());
  }
  if (format == Format::kTfRecord) {
    return {kTfHeaderBytes + std::min<uint64_t>(parse_tf_length(header.data()), INT64_MAX) +
                kTfFooterBytes,
            true};
  }
  const Part part = parse_part_header(header.data());
  return {kPartHeaderBytes + compute_padded_length(part.length), part.is_last_part()};
}

void append_record(Format format, std::string_view payload, Buffer& stream) {
  switch (format) {
    case Format::kTfRecord:
      stream.append_value<uint64_t>(payload.size());
      stream.append_value(compute_masked_crc(stream.view().substr(stream.size() - 8)));
      stream.append(payload);
      stream.append_value(compute_masked_crc(payload));
      return;
    case Format::kDmlcRecordIo: {
      if (payload.size() > kMaxPartBytes) {
        throw_bad_input("a record of {} bytes is too long for dmlc's RecordIO, whose limit is {}",
                        payload.size(), kMaxPartBytes);
      }
      BufferOutputStream output_stream(stream);
      RecordIo(&output_stream).WriteRecord(payload.data(), payload.size());
      return;
    }
    // Sequential readers of both dialects agree on a record of one part.
    case Format::kRecordIo:
    case Format::kSageMakerRecordIo: append_sagemaker_parts(payload, stream); return;
    case Format::kText:
    case Format::kTableLines:
      if (payload.find('\n') != std::string_view::npos) {
        throw_bad_input("a text record must not contain a newline, which is the record delimiter");
      }
      stream.append(payload);
      stream.append_value('\n');
  }
}

std::optional<Frame> Framer::read_frame(std::span<char> bytes, bool at_eof) {
  const std::string_view view(bytes.data(), bytes.size());
  if (format_ == Format::kText) return read_line(view, at_eof);
  if (format_ == Format::kTableLines) return read_table_line(view, at_eof);
  const auto frame = format_ == Format::kTfRecord ? read_tfrecord(view) : read_recordio(bytes);
  if (!frame && at_eof && !bytes.empty()) {
    throw_bad_input("the stream is truncated {} bytes into the record", bytes.size());
  }
  return frame;
}

void Framer::check_length(uint64_t length) const {
  if (length > max_record_bytes_) {
    throw_bad_input("a record of {} bytes or more exceeds max_record_bytes={}", length,
                    max_record_bytes_);
  }
}

std::optional<Frame> Framer::read_tfrecord(std::string_view bytes) const {
  if (bytes.size() < kTfHeaderBytes) return std::nullopt;
  const uint64_t length = parse_tf_length(bytes.data());
  check_length(length);
  const size_t size = kTfHeaderBytes + length + kTfFooterBytes;
  if (bytes.size() < size) return std::nullopt;
  const std::string_view payload = bytes.substr(kTfHeaderBytes, length);
  return Frame{
      payload, size,
      compute_masked_crc(payload) == load_unaligned<uint32_t>(&bytes[size - kTfFooterBytes])};
}

std::optional<Frame> Framer::read_recordio(std::span<char> bytes) {
  while (bytes.size() >= scanned_bytes_ + kPartHeaderBytes) {
    char* const payload = bytes.data() + kPartHeaderBytes;
    const Part part = parse_part_header(&bytes[scanned_bytes_]);
    const bool is_first = scanned_bytes_ == 0;
    if (part.flag > kLast || (part.flag <= kFirst) != is_first) {
      throw_bad_input("a part with flag {} cannot {} a record", part.flag,
                      is_first ? "start" : "continue");
    }
    // dmlc's writer splits the payload at each magic number and omits it, so it is restored here.
    const size_t separator_bytes =
        !is_first && format_ == Format::kDmlcRecordIo ? sizeof kMagic : 0;
    // The second term bounds a sequence of empty parts, which adds nothing to the payload length.
    check_length(std::max(joined_bytes_ + separator_bytes + part.length, scanned_bytes_ / 12));
    const size_t end = scanned_bytes_ + kPartHeaderBytes + compute_padded_length(part.length);
    if (bytes.size() < end) break;
    if (format_ == Format::kRecordIo && part.flag != kFull) {
      may_be_dmlc_ = (is_first || may_be_dmlc_) &&
                     is_dmlc_part({payload + scanned_bytes_, part.length}, part.is_last_part());
      if (may_be_dmlc_ && part.is_last_part()) {
        throw_bad_input(
            "the record has several parts, which RecordIO's dialects join differently; pass "
            "dialect (--dialect) as 'dmlc' for a file from MXNet or dmlc-core, or as 'sagemaker'");
      }
    }
    if (!is_first) {
      std::memcpy(payload + joined_bytes_, &kMagic, separator_bytes);
      std::memmove(payload + joined_bytes_ + separator_bytes, payload + scanned_bytes_,
                   part.length);
    }
    joined_bytes_ += separator_bytes + part.length;
    scanned_bytes_ = end;
    if (part.is_last_part()) {
      return Frame{{payload, std::exchange(joined_bytes_, 0)}, std::exchange(scanned_bytes_, 0)};
    }
  }
  return std::nullopt;
}

std::optional<Frame> Framer::read_line(std::string_view bytes, bool at_eof) {
  const size_t length = std::min(bytes.find('\n', scanned_bytes_), bytes.size());
  check_length(length);
  const bool has_newline = length < bytes.size();
  if (!has_newline && (!at_eof || bytes.empty())) {
    scanned_bytes_ = length;
    return std::nullopt;
  }
  scanned_bytes_ = 0;
  return Frame{bytes.substr(0, length), length + (has_newline ? 1 : 0)};
}

std::optional<Frame> Framer::read_table_line(std::string_view bytes, bool at_eof) {
  while (scanned_bytes_ < bytes.size() && bytes[scanned_bytes_] != '\n' &&
         bytes[scanned_bytes_] != '\r')
    ++scanned_bytes_;
  check_length(scanned_bytes_);
  // Writing CRLF to a file in text mode on Windows produces CR CR LF.
  const std::string_view remaining = bytes.substr(scanned_bytes_, 3);
  const bool may_continue = std::string_view("\r\r").starts_with(remaining);
  if (bytes.empty() || (may_continue && !at_eof)) return std::nullopt;
  const size_t terminator = remaining == "\r\r\n" ? 3 : remaining.starts_with("\r\n") ? 2 : 1;
  const std::string_view line = bytes.substr(0, std::exchange(scanned_bytes_, 0) + terminator);
  return Frame{line, line.size()};
}

}  // namespace tensmith::records
