// Record streams as packed functions, called only by python/tensmith/records, which validates the
// user's options.
#include <tensmith/ffi.h>

#include <mutex>

#include "records/decoder.h"
#include "records/encoder.h"
#include "records/errors.h"
#include "records/ffi_values.h"
#include "records/reader.h"
#include "records/sharding.h"

namespace tensmith::records {
namespace {

using Arguments = std::span<const ffi::AnyView>;

constexpr size_t kRecordsPerCallback = 4096;

// A Reader that any thread may close. A call in progress keeps it alive until that call returns.
class Stream {
 public:
  Stream(int descriptor, const std::string& name, const ffi::Map& options)
      : name_(name),
        reader_(std::make_shared<Reader>(descriptor, name, to_read_options(options),
                                         options.at("prefetch").as<bool>(),
                                         options.at("timeout").as<std::optional<double>>())) {}

  // Passes the next records to `callback` as its arguments, so that each is copied only once.
  bool visit_records(const ffi::Function& callback) {
    const auto reader = get_open_reader();
    auto records = reader->peek_records();
    records = records.first(std::min(records.size(), kRecordsPerCallback));
    std::vector<ffi::AnyView> views;
    views.reserve(records.size());
    for (const Record& record : records)
      views.emplace_back(std::as_bytes(std::span(record.payload)));
    callback.call(views);
    reader->consume_records(records.size());
    return !records.empty();
  }

  // Reads `count` records, or the multiple of `group_size` that reaches `bytes`. Returns their
  // data, their end offsets in the data, their stream offsets, the next record's offset, and the
  // file offset.
  ffi::Array gather_records(size_t count, size_t bytes, size_t group_size) {
    const auto reader = get_open_reader();
    Buffer data;
    Buffer ends;
    Buffer offsets;
    data.reserve(last_batch_bytes_);
    const auto is_full = [&] {
      return count == 0 || (data.size() >= bytes && count % group_size == 0);
    };
    for (std::span<const Record> records;
         !is_full() && !(records = reader->peek_records()).empty();) {
      for (; !records.empty() && !is_full(); records = records.subspan(1), --count) {
        data.append(records.front().payload);
        ends.append_value<int64_t>(data.size());
        offsets.append_value<int64_t>(records.front().offset);
        reader->consume_records(1);
      }
    }
    last_batch_bytes_ = data.size();
    return {to_tensor<uint8_t>(data), to_tensor<int64_t>(ends), to_tensor<int64_t>(offsets),
            reader->get_offset(), reader->file_offset()};
  }

  void close() {
    const std::lock_guard lock(mutex_);
    if (reader_) reader_->cancel();
    reader_.reset();
  }

 private:
  std::shared_ptr<Reader> get_open_reader() {
    const std::lock_guard lock(mutex_);
    if (!reader_) throw_bad_input("{}: the reader has been closed", name_);
    return reader_;
  }

  std::string name_;
  std::mutex mutex_;
  std::shared_ptr<Reader> reader_;
  size_t last_batch_bytes_ = 0;
};

// `arguments` are one bytes object per record, or the data and end offsets from gather_records.
std::vector<std::string_view> extract_records(Arguments arguments) {
  std::vector<std::string_view> records;
  if (arguments.size() == 2 && arguments[0].is_tensor() && arguments[1].is_tensor()) {
    return split_strings(arguments[0].as<ffi::Tensor>(), arguments[1].as<ffi::Tensor>());
  }
  for (const ffi::AnyView& record : arguments) {
    records.push_back(as_text(record.as<std::span<const std::byte>>()));
  }
  return records;
}

// frame(format, records...) returns the framed byte stream.
ffi::Any frame(Arguments arguments) {
  if (arguments.empty()) throw_bad_input("frame requires at least 1 argument (format), got 0");
  const auto format = arguments[0].as<Format>();
  Buffer stream;
  for (const auto record : extract_records(arguments.subspan(1)))
    append_record(format, record, stream);
  return to_tensor<uint8_t>(stream);
}

// decode(payload, features, format_location, records...) returns each feature's Column. The error
// message for record `i` is prefixed with format_location(i).
ffi::Any decode(Arguments arguments) {
  if (arguments.size() < 3)
    throw_bad_input("decode requires at least 3 arguments, got {}", arguments.size());
  const auto features = to_features(arguments[1].as<std::vector<FeatureFields>>());
  const auto records = extract_records(arguments.subspan(3));
  Decoder decoder(arguments[0].as<Payload>(), features, records.size());
  for (size_t i = 0; i < records.size(); ++i) {
    try {
      decoder.decode_record(records[i]);
    } catch (const BadInput& error) {
      throw_bad_input("{}: {}", arguments[2].as<ffi::Function>()(i).as<std::string>(),
                      error.what());
    }
  }
  return to_tensors(decoder.columns());
}

// A key, the element type, the shape of a row, and all the rows' bytes.
using RowTensorFields = std::tuple<std::string, ElementType, std::vector<int64_t>, ffi::Tensor>;

// Returns the records, framed if `format` is set, and their end offsets.
ffi::Array encode(Payload payload, std::optional<Format> format, size_t row_count,
                  const std::vector<RowTensorFields>& tensor_fields) {
  std::vector<RowTensor> tensors;
  size_t element_bytes = 0;
  for (const auto& [key, element, shape, data] : tensor_fields) {
    const std::string_view bytes = as_text(data.elements<const uint8_t>());
    tensors.push_back({key, element, shape, bytes.data()});
    element_bytes += bytes.size();
  }
  Encoder encoder(payload, std::move(tensors));
  Buffer stream;
  Buffer ends;
  stream.reserve(element_bytes);
  for (size_t row = 0; row < row_count; ++row) {
    const std::string_view record = encoder.encode_row(row);
    format ? append_record(*format, record, stream) : stream.append(record);
    ends.append_value<int64_t>(stream.size());
  }
  return {to_tensor<uint8_t>(stream), to_tensor<int64_t>(ends)};
}

}  // namespace

TENSMITH_EXPORT(Stream, ffi::Class<Stream>()
                            .constructor<int, std::string, ffi::Map>()
                            .method("lend", &Stream::visit_records)
                            .method("gather", &Stream::gather_records)
                            .method("close", &Stream::close));
TENSMITH_EXPORT(frame, frame);
TENSMITH_EXPORT(decode, decode);
TENSMITH_EXPORT(encode, encode);
TENSMITH_EXPORT(is_compressed, [](int descriptor, std::string name, Format format) {
  File file(descriptor, std::move(name));
  return is_compressed(file, format);
});
TENSMITH_EXPORT(record_start, [](int descriptor, std::string name, Format format, uint64_t target) {
  File file(descriptor, std::move(name));
  return find_record_start(file, format, target);
});

}  // namespace tensmith::records
