#include "records/reader.h"

#include <tensmith/ffi/error.h>

#include <chrono>

#include "records/errors.h"

namespace tensmith::records {
namespace {

using Clock = std::chrono::steady_clock;

// For a shorter stream, starting a prefetch thread costs more than it saves.
constexpr uint64_t kBytesBeforePrefetch = 1 << 16;
constexpr auto kInterruptCheckInterval = std::chrono::milliseconds(10);

}  // namespace

Reader::Reader(int descriptor, std::string name, const ReadOptions& options, bool prefetch,
               std::optional<double> timeout)
    : name_(name),
      prefetch_(prefetch),
      timeout_(timeout),
      scanner_(descriptor, std::move(name), options) {
  local_chunk_.next_offset = options.begin;
}

uint64_t Reader::get_offset() const {
  return consumed_count_ < chunk_->records.size() ? chunk_->records[consumed_count_].offset
                                                  : chunk_->next_offset;
}

std::span<const Record> Reader::peek_records() {
  auto last_arrival = Clock::now();
  auto last_check = last_arrival;
  for (;;) {
    if (is_cancelled_) throw_bad_input("{}: the reader has been closed", name_);
    if (consumed_count_ < chunk_->records.size())
      return std::span(chunk_->records).subspan(consumed_count_);
    if (chunk_->error) std::rethrow_exception(chunk_->error);
    if (chunk_->is_last) return {};

    const uint64_t previous_offset = file_offset();
    read_next_chunk();
    if (!chunk_->records.empty() || chunk_->is_last) continue;
    const auto now = Clock::now();
    if (file_offset() != previous_offset) last_arrival = now;
    if (timeout_ && std::chrono::duration<double>(now - last_arrival).count() > *timeout_) {
      throw ffi::Error("TimeoutError",
                       fmt::format("{}, byte {}: no data received within the timeout of {:g} s",
                                   name_, file_offset(), *timeout_));
    }
    if (now - last_check > kInterruptCheckInterval) {
      last_check = now;
      ffi::check_interrupt();
    }
  }
}

void Reader::read_next_chunk() {
  if (!prefetcher_ && prefetch_ && get_offset() >= kBytesBeforePrefetch) {
    prefetcher_.emplace([this](Chunk& chunk) { scanner_.fill_chunk(chunk); });
  }
  if (!prefetcher_) {
    scanner_.fill_chunk(local_chunk_);
  } else if (prefetcher_->is_owned_by_current_process()) {
    chunk_ = &prefetcher_->pop_chunk();
  } else {
    throw_bad_input("{}: the reader was started before this process was forked; open a new reader",
                    name_);
  }
  consumed_count_ = 0;
}

}  // namespace tensmith::records
