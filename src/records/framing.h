// Record framing: how each format delimits records in a byte stream.
#pragma once

#include <optional>
#include <span>

#include "records/bytes.h"

namespace tensmith::records {

// The values are those of the table in python/tensmith/records/formats.py.
enum class Format {
  kTfRecord,
  kDmlcRecordIo,
  kSageMakerRecordIo,
  kText,
  // Either dialect. A multi-part record that both could have written is rejected.
  kRecordIo,
  // Lines that end in LF, CRLF or CR. A record includes its line terminator.
  kTableLines,
};

inline bool is_text(Format format) {
  return format == Format::kText || format == Format::kTableLines;
}

// The number of bytes that is_record_start and parse_frame_extent may read.
constexpr size_t kMaxHeaderBytes = 12;

// Whether `header` may start a record of a binary format. For dmlc's dialect at a 4-byte-aligned
// offset, there are no false positives.
bool is_record_start(Format format, std::string_view header);

// The size of a frame, and whether it is the last frame of its record. parse_frame_extent throws
// BadInput for an invalid header.
struct FrameExtent {
  uint64_t bytes;
  bool ends_record;
};
FrameExtent parse_frame_extent(Format format, std::string_view header);

void append_record(Format format, std::string_view payload, Buffer& stream);

struct Frame {
  std::string_view payload;
  size_t bytes;  // The framed size in the stream.
  bool passes_checksum = true;
};

// An incremental record parser, which scans each byte once.
class Framer {
 public:
  Framer(Format format, uint64_t max_record_bytes)
      : format_(format), max_record_bytes_(max_record_bytes) {}

  // Returns the record at the start of `bytes`, or nullopt if it is incomplete; the next call must
  // then pass `bytes` extended. A multi-part record is joined in place. Throws BadInput.
  std::optional<Frame> read_frame(std::span<char> bytes, bool at_eof);

 private:
  std::optional<Frame> read_tfrecord(std::string_view bytes) const;
  std::optional<Frame> read_recordio(std::span<char> bytes);
  std::optional<Frame> read_line(std::string_view bytes, bool at_eof);
  std::optional<Frame> read_table_line(std::string_view bytes, bool at_eof);
  void check_length(uint64_t length) const;

  Format format_;
  uint64_t max_record_bytes_;
  size_t scanned_bytes_ = 0;  // Of the incomplete record.
  size_t joined_bytes_ = 0;
  bool may_be_dmlc_ = true;  // Whether dmlc's writer could have produced the parts so far.
};

}  // namespace tensmith::records
