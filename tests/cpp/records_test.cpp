#include <dmlc/memory_io.h>
#include <dmlc/recordio.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <random>

#include "records/crc32c.h"
#include "records/reader.h"
#include "records/sharding.h"

namespace tensmith::records {
namespace {

using Records = std::vector<std::string>;

TEST(Crc32c, MatchesStandardCheckValue) {
  EXPECT_EQ(compute_crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(compute_crc32c_by_table("123456789"), 0xe3069283);
  EXPECT_EQ(runtime::shift_crc32c(compute_crc32c("1234"), 5) ^ compute_crc32c("56789"), 0xe3069283);
}

TEST(Crc32c, HardwareMatchesLookupTableForAllLengths) {
  std::mt19937 random(0);
  std::string bytes(4200, 0);
  for (char& byte : bytes) byte = static_cast<char>(random());
  for (size_t start = 0; start <= bytes.size(); ++start) {
    const std::string_view tail = std::string_view(bytes).substr(start);
    ASSERT_EQ(compute_crc32c(tail), compute_crc32c_by_table(tail)) << tail.size();
  }
}

// A file of records with many occurrences of RecordIO's magic number, aligned and unaligned.
class RecordIoFile : public testing::Test {
 protected:
  void write_records(Format format) {
    std::mt19937 random(0);
    const Records fragments = {"\x0a\x23\xd7\xce", "a", "bc", std::string(4, 0),
                               std::string(64, 'x')};
    for (std::string& record : records) {
      for (size_t remaining = random() % 12; remaining > 0; --remaining)
        record += fragments[random() % fragments.size()];
      append_record(format, record, stream);
    }
    ASSERT_EQ(pwrite(get_descriptor(), stream.data(), stream.size(), 0), stream.size());
  }

  Records read_records(uint64_t begin, uint64_t end) const {
    const ReadOptions options{Format::kDmlcRecordIo, Compression::kNone, 1 << 20, 0, begin, end};
    Reader reader(get_descriptor(), "file", options, /*prefetch=*/true, std::nullopt);
    Records actual;
    for (; !reader.peek_records().empty(); reader.consume_records(1))
      actual.emplace_back(reader.peek_records()[0].payload);
    return actual;
  }

  Records read_with_dmlc() const {
    std::string bytes(stream.view());
    dmlc::MemoryStringStream source(&bytes);
    dmlc::RecordIOReader reader(&source);
    Records actual;
    for (std::string record; reader.NextRecord(&record);) actual.push_back(record);
    return actual;
  }

  int get_descriptor() const { return fileno(file.get()); }

  std::unique_ptr<FILE, int (*)(FILE*)> file{std::tmpfile(), std::fclose};
  Records records{20000};
  Buffer stream;
};

TEST_F(RecordIoFile, ReaderMatchesDmlcReader) {
  write_records(Format::kDmlcRecordIo);
  EXPECT_EQ(read_with_dmlc(), records);
  EXPECT_EQ(read_records(0, UINT64_MAX), records);
}

TEST_F(RecordIoFile, DmlcReaderParsesSageMakerDialect) {
  write_records(Format::kSageMakerRecordIo);
  EXPECT_EQ(read_with_dmlc(), records);
}

TEST_F(RecordIoFile, ShardsMatchDmlcChunkReader) {
  write_records(Format::kDmlcRecordIo);
  constexpr unsigned kShardCount = 37;
  const uint64_t step = ((stream.size() + kShardCount - 1) / kShardCount + 3) / 4 * 4;
  for (unsigned shard = 0; shard < kShardCount; ++shard) {
    std::string chunk(stream.view());
    dmlc::RecordIOChunkReader reader({chunk.data(), chunk.size()}, shard, kShardCount);
    Records expected;
    for (dmlc::InputSplit::Blob record{}; reader.NextRecord(&record);) {
      expected.emplace_back(static_cast<const char*>(record.dptr), record.size);
    }
    File source(get_descriptor(), "file");
    const uint64_t begin = find_record_start(source, Format::kDmlcRecordIo, shard * step);
    ASSERT_EQ(read_records(begin, (shard + 1) * step), expected) << shard;
  }
}

}  // namespace
}  // namespace tensmith::records
