#pragma once

#include <atomic>

#include "records/prefetcher.h"
#include "records/scanner.h"

namespace tensmith::records {

// Returns a stream's records in order, with optional prefetching on a background thread. Only
// `cancel` is thread-safe.
class Reader {
 public:
  // `timeout` is the maximum time in seconds that a call waits without receiving data.
  Reader(int descriptor, std::string name, const ReadOptions& options, bool prefetch,
         std::optional<double> timeout);

  // Blocks until records are available, and returns an empty span at EOF. They stay valid until the
  // first call after all are consumed. Throws for corrupt data after the preceding records are
  // consumed.
  std::span<const Record> peek_records();
  void consume_records(size_t count) { consumed_count_ += count; }

  // The stream offset of the first unconsumed record.
  uint64_t get_offset() const;
  uint64_t file_offset() const { return chunk_->file_offset; }

  // Makes peek_records throw, including a call that is blocked.
  void cancel() { is_cancelled_ = true; }

 private:
  void read_next_chunk();

  std::string name_;
  bool prefetch_;
  std::optional<double> timeout_;
  Scanner scanner_;
  Chunk local_chunk_;
  const Chunk* chunk_ = &local_chunk_;
  size_t consumed_count_ = 0;
  std::optional<Prefetcher> prefetcher_;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace tensmith::records
