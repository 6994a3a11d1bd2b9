// The first byte selects the options. The remaining bytes are parsed as a stream, table or record.
#include <sys/mman.h>
#include <unistd.h>

#include "records/cells.h"
#include "records/decoder.h"
#include "records/errors.h"
#include "records/row_reader.h"
#include "records/sharding.h"

namespace tensmith::records {
namespace {

void decode_record(Payload payload, bool is_ragged, std::string_view record) {
  const bool has_keys = payload == Payload::kExample || payload == Payload::kRecordIoProtobuf;
  std::vector<Feature> features = {
      {"values", ElementType::kFloat32, 3, is_ragged, false, std::nullopt},
      {"label", ElementType::kInt64, 1, false, false, std::string(sizeof(int64_t), 0)}};
  if (has_keys) features.push_back({"text", ElementType::kBytes, 1, true, false, std::nullopt});
  if (payload == Payload::kRecordIoProtobuf && is_ragged) features[0].is_sparse = true;
  Decoder(payload, features, 1).decode_record(record);
}

int write_memory_file(std::string_view bytes) {
  static const int descriptor = memfd_create("records", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes.data(), bytes.size(), 0) < 0 ||
      lseek(descriptor, 0, SEEK_SET) != 0) {
    std::abort();
  }
  return descriptor;
}

void read_table(char delimiter, DecimalMark mark, std::string_view bytes) {
  const ReadOptions options{Format::kText, Compression::kDetect, 1U << 20U, 0, 0, UINT64_MAX};
  RowReader reader(write_memory_file(bytes), "file", options);
  reader.peek_lines(3, 100);
  reader.start_reading(1, delimiter, delimiter == ',', bytes.size() / 8);
  const std::vector<Feature> features = {
      {"id", ElementType::kInt8, 1, false, false, std::nullopt},
      {"x", ElementType::kFloat16, 2, true, false, std::nullopt}};
  for (;;) {
    const RowReader::Batch batch = reader.read_rows(1, 100, 1);
    const std::string_view row = batch.data.view();
    if (row.empty()) return;
    parse_rows(features, {&row, 1}, delimiter, mark, [](size_t, size_t) { return ""; });
  }
}

void read_stream(Format format, bool skip_corrupt, std::string_view bytes) {
  const int descriptor = write_memory_file(bytes);
  File file(descriptor, "file");
  const uint64_t begin = skip_corrupt || is_compressed(file, format)
                             ? 0
                             : find_record_start(file, format, bytes.size() / 4);
  const ReadOptions options{
      format, Compression::kDetect, 1U << 20U, skip_corrupt ? 1000U : 0U, begin, UINT64_MAX};
  Reader reader(descriptor, "file", options, /*prefetch=*/false, std::nullopt);
  while (!reader.peek_records().empty()) reader.consume_records(1);
}

}  // namespace
}  // namespace tensmith::records

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tensmith::records;  // NOLINT(google-build-using-namespace)
  if (size == 0) return 0;
  const unsigned selector = static_cast<uint8_t>(data[0]);
  const std::string_view payload_bytes(data + 1, size - 1);
  try {
    if (selector / 16 == 1) {
      read_table(",;\t "[selector % 4], static_cast<DecimalMark>(selector / 4 % 3), payload_bytes);
    } else if (selector / 16 == 2) {
      read_stream(Format::kRecordIo, false, payload_bytes);
    } else if (selector / 8 % 2 == 0) {
      read_stream(static_cast<Format>(selector % 4), selector / 4 % 2 == 1, payload_bytes);
    } else {
      decode_record(static_cast<Payload>(selector % 4), selector / 4 % 2 == 1, payload_bytes);
    }
  } catch (const BadInput&) {
    return 0;
  }
  return 0;
}
