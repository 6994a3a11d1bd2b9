#include "records/scanner.h"

#include "records/errors.h"

namespace tensmith::records {
namespace {

// Fits in the L2 cache across the read, the checksum and the copy.
constexpr size_t kBlockBytes = 1 << 18;

}  // namespace

Scanner::Scanner(int descriptor, std::string name, const ReadOptions& options)
    : options_(options),
      input_(descriptor, std::move(name), options.format, options.compression, options.begin),
      framer_(options.format, options.max_record_bytes),
      offset_(options.begin) {}

void Scanner::fill_chunk(Chunk& chunk) {
  chunk.records.clear();
  size_t consumed_bytes = 0;
  try {
    try {
      read_block();
      find_records(chunk, consumed_bytes);
      chunk.is_last = input_.is_eof() || offset_ >= options_.end;
    } catch (const BadInput& error) {
      throw_bad_input("{}: {}", input_.format_location(offset_), error.what());
    }
  } catch (const std::exception&) {
    chunk.error = std::current_exception();
    chunk.is_last = true;
  }
  chunk.next_offset = offset_;
  chunk.file_offset = input_.file().offset();
  if (consumed_bytes == 0) return;
  chunk.bytes.swap(unparsed_);
  unparsed_.resize(0);
  if (!chunk.is_last) unparsed_.append(chunk.bytes.view().substr(consumed_bytes));
}

void Scanner::read_block() {
  const size_t count = input_.read({unparsed_.reserve_tail(kBlockBytes), kBlockBytes});
  unparsed_.resize(unparsed_.size() + count);
}

void Scanner::find_records(Chunk& chunk, size_t& consumed_bytes) {
  const std::span bytes(unparsed_.data(), unparsed_.size());
  while (offset_ < options_.end) {
    const auto frame = framer_.read_frame(bytes.subspan(consumed_bytes), input_.is_eof());
    if (!frame) return;
    if (frame->passes_checksum) {
      chunk.records.push_back({frame->payload, offset_});
      consecutive_corrupt_count_ = 0;
    } else if (++consecutive_corrupt_count_ <= options_.max_consecutive_corrupt) {
      fmt::print(stderr, "Warning: {}: skipping a record that fails its checksum\n",
                 input_.format_location(offset_));
    } else if (options_.max_consecutive_corrupt == 0) {
      throw_bad_input("the record's data fails its checksum");
    } else {
      throw_bad_input("{} consecutive records fail their checksums, which exceeds skip_corrupt={}",
                      consecutive_corrupt_count_, options_.max_consecutive_corrupt);
    }
    consumed_bytes += frame->bytes;
    offset_ += frame->bytes;
  }
}

}  // namespace tensmith::records
