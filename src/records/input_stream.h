#pragma once

#include <memory>

#include "records/file.h"
#include "records/framing.h"

struct z_stream_s;

namespace tensmith::records {

// The values are those of the table in python/tensmith/records/formats.py.
enum class Compression { kDetect, kNone, kGzip, kZlib };

// Detects the compression from the stream's first bytes. Returns kDetect if `head` is too short.
Compression detect_compression(Format format, std::string_view head, bool at_eof);

// Reads a file from offset `start`, and decompresses it if needed. Offsets are in decompressed
// bytes.
class InputStream {
 public:
  InputStream(int descriptor, std::string name, Format format, Compression compression,
              uint64_t start);
  InputStream(const InputStream&) = delete;
  InputStream& operator=(const InputStream&) = delete;
  ~InputStream();

  // Like File::read. Throws BadInput for corrupt data, after returning the bytes that precede it.
  size_t read(std::span<char> target);
  bool is_eof() const { return is_eof_; }

  const File& file() const { return file_; }
  std::string format_location(uint64_t offset) const;

 private:
  bool try_initialize();
  size_t read_uncompressed(std::span<char> target);
  size_t read_inflated(std::span<char> target);
  void read_pending();

  File file_;
  Format format_;
  Compression compression_;
  uint64_t bytes_to_skip_;
  Buffer pending_;  // Bytes read from the file, of which `consumed_bytes_` are consumed.
  size_t consumed_bytes_ = 0;
  std::unique_ptr<z_stream_s> inflater_;
  bool is_initialized_ = false;
  bool is_between_members_ = false;
  bool is_eof_ = false;
};

}  // namespace tensmith::records
