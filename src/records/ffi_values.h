// Conversions between this library's types and the arguments of its packed functions.
#pragma once

#include <tensmith/ffi.h>

#include "records/column.h"
#include "records/scanner.h"

namespace tensmith::records {

template <class T>
ffi::Tensor to_tensor(Buffer& buffer) {
  buffer.reserve(0);
  auto size = static_cast<int64_t>(buffer.size() / sizeof(T));
  const DLTensor memory{buffer.data(), {kDLCPU, 0}, 1, ffi::dtype_of<T>(), &size, nullptr, 0};
  return ffi::Tensor::wrap(memory, std::move(buffer));
}

inline std::string_view as_text(auto bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// `ends` holds the end offset of each string in `data`.
inline std::vector<std::string_view> split_strings(const ffi::Tensor& data,
                                                   const ffi::Tensor& ends) {
  const std::string_view bytes = as_text(data.elements<const uint8_t>());
  std::vector<std::string_view> strings;
  strings.reserve(ends.size());
  size_t start = 0;
  for (const size_t end : ends.elements<const int64_t>()) {
    strings.push_back(bytes.substr(start, end - start));
    start = end;
  }
  return strings;
}

inline ReadOptions to_read_options(const ffi::Map& options) {
  return {.format = options.at("format").as<Format>(),
          .compression = options.at("compression").as<Compression>(),
          .max_record_bytes = options.at("max_record_bytes").as<uint64_t>(),
          .max_consecutive_corrupt = options.at("skip_corrupt").as<uint64_t>(),
          .begin = options.at("begin").as<uint64_t>(),
          .end = options.at("end").as<uint64_t>()};
}

// The fields of a Feature, in order.
using FeatureFields =
    std::tuple<std::string, ElementType, uint64_t, bool, bool, std::optional<ffi::Bytes>>;

inline std::vector<Feature> to_features(const std::vector<FeatureFields>& fields) {
  std::vector<Feature> features;
  for (const auto& [key, element, count, is_ragged, is_sparse, default_value] : fields) {
    features.push_back({key, element, count, is_ragged, is_sparse, std::nullopt});
    if (default_value) features.back().default_value = default_value->view();
  }
  return features;
}

// Moves the buffers out of each column.
inline ffi::Array to_tensors(std::span<Column> columns) {
  std::vector<ffi::Any> tensors;
  for (Column& column : columns) {
    tensors.emplace_back(ffi::Array{
        to_tensor<uint8_t>(column.values), to_tensor<int64_t>(column.row_ends),
        to_tensor<int64_t>(column.sparse_indices), to_tensor<int64_t>(column.string_ends)});
  }
  return ffi::Array(tensors);
}

}  // namespace tensmith::records
