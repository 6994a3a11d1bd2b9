#pragma once

#include <exception>
#include <vector>

#include "records/bytes.h"

namespace tensmith::records {

struct Record {
  std::string_view payload;
  uint64_t offset;
};

// The records that one read completed (possibly none), and the stream state after them.
struct Chunk {
  Buffer bytes;
  std::vector<Record> records;
  uint64_t next_offset = 0;
  uint64_t file_offset = 0;  // Bytes read from the file, before decompression.
  bool is_last = false;
  std::exception_ptr error;
};

}  // namespace tensmith::records
