#pragma once

#include "records/chunk.h"
#include "records/input_stream.h"

namespace tensmith::records {

struct ReadOptions {
  Format format;
  Compression compression;
  uint64_t max_record_bytes;
  uint64_t max_consecutive_corrupt;  // Checksum failures to skip consecutively.
  // Records that start in [begin, end) are read. `begin` must be the offset of a record.
  uint64_t begin;
  uint64_t end;
};

// Parses a stream into chunks of validated records. Memory use is proportional to the bytes
// received, never to a length that the stream declares.
class Scanner {
 public:
  Scanner(int descriptor, std::string name, const ReadOptions& options);

  // Reuses the chunk's memory. Blocks for at most File::read's poll timeout, and does not throw.
  void fill_chunk(Chunk& chunk);

 private:
  void read_block();
  void find_records(Chunk& chunk, size_t& consumed_bytes);

  ReadOptions options_;
  InputStream input_;
  Framer framer_;
  Buffer unparsed_;
  uint64_t offset_;
  uint64_t consecutive_corrupt_count_ = 0;
};

}  // namespace tensmith::records
