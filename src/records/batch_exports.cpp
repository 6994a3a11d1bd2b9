// The per-row loops of `tensmith batch` as packed functions, called only by python/tensmith/batch.
#include "records/cells.h"
#include "records/errors.h"
#include "records/ffi_values.h"
#include "records/row_reader.h"

namespace tensmith::records {
namespace {

class RowStream {
 public:
  RowStream(int descriptor, const std::string& name, const ffi::Map& options)
      : reader_(descriptor, name, to_read_options(options)) {}

  ffi::Array peek_lines(size_t max_count, size_t max_bytes) {
    std::vector<ffi::Any> lines;
    for (const std::string& line : reader_.peek_lines(max_count, max_bytes))
      lines.emplace_back(ffi::Bytes(line));
    return ffi::Array(lines);
  }

  // Returns the number of rows before `begin`.
  uint64_t start_reading(size_t header_line_count, const std::string& delimiter,
                         bool keep_blank_lines, uint64_t begin) {
    reader_.start_reading(header_line_count,
                          delimiter.empty() ? std::nullopt : std::optional(delimiter[0]),
                          keep_blank_lines, begin);
    return reader_.row_count();
  }

  // Returns the members of a RowReader::Batch, the offset to resume from, and the file offset.
  ffi::Array read_rows(size_t count, size_t max_bytes, size_t group_size) {
    RowReader::Batch batch = reader_.read_rows(count, max_bytes, group_size);
    return {to_tensor<uint8_t>(batch.data), to_tensor<int64_t>(batch.ends),
            to_tensor<int64_t>(batch.line_numbers), reader_.end_offset(), reader_.file_offset()};
  }

 private:
  RowReader reader_;
};

DescribeCell to_callback(const ffi::Function& describe) {
  return [&](size_t row, size_t cell) { return describe(row, cell).as<std::string>(); };
}

ffi::Array decode_cells(const FeatureFields& fields, const ffi::Tensor& data,
                        const ffi::Tensor& ends, size_t cells_per_row, DecimalMark mark,
                        const ffi::Function& describe) {
  const Feature feature = to_features({fields})[0];
  Column column =
      parse_cells(feature, split_strings(data, ends), cells_per_row, mark, to_callback(describe));
  return to_tensors({&column, 1});
}

ffi::Array decode_rows(const std::vector<FeatureFields>& fields, const ffi::Tensor& data,
                       const ffi::Tensor& ends, const std::string& delimiter, DecimalMark mark,
                       const ffi::Function& describe) {
  const std::vector<Feature> features = to_features(fields);
  std::vector<Column> columns =
      parse_rows(features, split_strings(data, ends), delimiter.at(0), mark, to_callback(describe));
  return to_tensors(columns);
}

// The dtype and the shape of an argument, and its concatenated bytes for all calls.
using ArgumentFields = std::tuple<std::string, std::vector<int64_t>, ffi::Tensor>;

// Calls `model` `call_count` times. For each output, returns the concatenated bytes and the
// concatenated shapes of all calls.
ffi::Array call_repeatedly(const ffi::Function& model, size_t call_count,
                           const std::vector<ArgumentFields>& inputs, size_t output_count) {
  std::vector<ffi::Tensor> first_slices;
  std::vector<DLTensor> slices;
  for (auto [dtype, shape, data] : inputs) {
    const DLTensor memory{ffi::first_element(data.dl_tensor()),
                          {kDLCPU, 0},
                          static_cast<int32_t>(shape.size()),
                          ffi::dtype_from_name(dtype),
                          shape.data(),
                          nullptr,
                          0};
    slices.push_back(first_slices.emplace_back(ffi::Tensor::wrap(memory, data)).dl_tensor());
  }
  std::vector<ffi::AnyView> arguments;
  arguments.reserve(slices.size());
  for (const DLTensor& slice : slices) arguments.emplace_back(&slice);

  std::vector<Buffer> values(output_count);
  std::vector<Buffer> shapes(output_count);
  auto append_output = [&](size_t index, const ffi::Tensor& output) {
    values[index].append({static_cast<const char*>(ffi::first_element(output.dl_tensor())),
                          static_cast<size_t>(output.size()) * ((output.dtype().bits + 7) / 8)});
    shapes[index].append(as_text(std::as_bytes(output.shape())));
  };
  for (size_t call = 0; call < call_count; ++call) {
    const ffi::Any result = model.call(arguments);
    if (output_count == 1) {
      append_output(0, result.as<ffi::Tensor>());
    } else {
      const auto outputs = result.as<std::vector<ffi::Tensor>>();
      for (size_t i = 0; i < output_count; ++i) append_output(i, outputs.at(i));
    }
    for (size_t i = 0; i < slices.size(); ++i) {
      const size_t slice_bytes = std::get<ffi::Tensor>(inputs[i]).size() / call_count;
      slices[i].data = static_cast<char*>(slices[i].data) + slice_bytes;
    }
  }
  std::vector<ffi::Any> results;
  results.reserve(output_count);
  for (size_t i = 0; i < output_count; ++i)
    results.emplace_back(ffi::Array{to_tensor<uint8_t>(values[i]), to_tensor<int64_t>(shapes[i])});
  return ffi::Array(results);
}

}  // namespace

TENSMITH_EXPORT(RowStream, ffi::Class<RowStream>()
                               .constructor<int, std::string, ffi::Map>()
                               .method("peek_lines", &RowStream::peek_lines)
                               .method("start", &RowStream::start_reading)
                               .method("read_rows", &RowStream::read_rows));
TENSMITH_EXPORT(decode_cells, decode_cells);
TENSMITH_EXPORT(decode_rows, decode_rows);
TENSMITH_EXPORT(call_repeatedly, call_repeatedly);

}  // namespace tensmith::records
