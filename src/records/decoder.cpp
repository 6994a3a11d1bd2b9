#include "records/decoder.h"

#include "records/cells.h"
#include "records/wire.h"

namespace tensmith::records {
namespace {

using wire::Field;
using wire::for_each_field;

constexpr size_t kMaxKeyListLength = 400;

template <class Visit>
void for_each_length_delimited(std::string_view message, int number, const Visit& visit) {
  for_each_field(message, [&](const Field& field) {
    if (field.is_length_delimited(number)) visit(field.bytes);
  });
}

// Visits (map's field number, key's prefix, key, entry) for each entry of a message's two maps.
template <class Visit>
void for_each_map_entry(Payload payload, std::string_view record, const Visit& visit) {
  for_each_field(record, [&](const Field& map) {
    const auto visit_entry = [&](std::string_view entry) {
      std::string_view key;
      for_each_length_delimited(entry, map_entry::kKey, [&](std::string_view text) { key = text; });
      const bool is_label = payload == Payload::kRecordIoProtobuf && map.number == aialgs::kLabel;
      visit(static_cast<int>(map.number), is_label ? aialgs::kLabelPrefix : "", key, entry);
    };
    if (payload == Payload::kRecordIoProtobuf) {
      if (map.is_length_delimited(aialgs::kFeatures) || map.is_length_delimited(aialgs::kLabel))
        visit_entry(map.bytes);
    } else if (map.is_length_delimited(example::kFeatures) ||
               map.is_length_delimited(example::kFeatureLists)) {
      for_each_length_delimited(map.bytes, example::kItems, visit_entry);
    }
  });
}

[[noreturn]] void throw_missing_feature(Payload payload, std::string_view record,
                                        const std::string& key) {
  std::string keys;
  for_each_map_entry(
      payload, record, [&](int, std::string_view prefix, std::string_view name, auto) {
        if (keys.size() > kMaxKeyListLength) return;
        keys += fmt::format("{}'{}{}'", keys.empty() ? "" : ", ", prefix, name.substr(0, 100));
      });
  throw_bad_input("the record has no feature '{}'; it has {}", key, keys.empty() ? "none" : keys);
}

void append_varints(std::string_view packed, std::vector<uint64_t>& numbers) {
  while (!packed.empty()) numbers.push_back(wire::read_varint(packed));
}

// Semicolons and tabs take precedence: with those delimiters, a comma is a decimal mark or a
// thousands separator.
char detect_delimiter(std::string_view line) {
  for (const char separator : {';', '\t', ','}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ' ';
}

}  // namespace

Decoder::Decoder(Payload payload, std::span<const Feature> features, size_t row_count)
    : payload_(payload), entries_(features.size()) {
  columns_.reserve(features.size());
  for (const Feature& feature : features) columns_.emplace_back(feature, row_count);
}

void Decoder::decode_record(std::string_view record) {
  if (payload_ == Payload::kRaw) return decode_raw(record);
  if (payload_ == Payload::kCsv) return decode_csv(record);
  decode_message(record);
}

void Decoder::decode_message(std::string_view record) {
  std::ranges::fill(entries_, FeatureEntry{});
  size_t next_index = 0;  // Records usually list features in the requested order.
  for_each_map_entry(
      payload_, record,
      [&](int map, std::string_view prefix, std::string_view key, std::string_view entry) {
        for (size_t attempt = 0; attempt < columns_.size(); ++attempt) {
          const size_t i = next_index;
          next_index = i + 1 < columns_.size() ? i + 1 : 0;
          const std::string_view feature_key = columns_[i].feature().key;
          if (feature_key.size() == prefix.size() + key.size() && feature_key.starts_with(prefix) &&
              feature_key.ends_with(key)) {
            entries_[i] = {entry, map};  // The last entry overrides duplicates.
            return;
          }
        }
      });

  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    const bool is_list =
        payload_ == Payload::kExample && entries_[i].field_number == example::kFeatureLists;
    oneof_case_ = 0;
    keys_.clear();
    shape_.clear();
    for_each_length_delimited(entries_[i].entry, map_entry::kValue, [&](std::string_view value) {
      if (payload_ == Payload::kRecordIoProtobuf) return add_aialgs_value(value, column);
      if (!is_list) return add_example_feature(value, column);
      for_each_length_delimited(value, example::kItems, [&](std::string_view step) {
        const size_t previous_size = column.row_size();
        oneof_case_ = 0;
        add_example_feature(step, column);
        if (column.feature().is_ragged &&
            column.row_size() != previous_size + column.feature().count) {
          throw_bad_input("each step of '{}' must have {} values, got {}", column.feature().key,
                          column.feature().count, column.row_size() - previous_size);
        }
      });
    });

    if (oneof_case_ == 0 && (!is_list || column.row_size() == 0)) {
      if (column.end_missing_row()) continue;
      if (entries_[i].field_number == 0)
        throw_missing_feature(payload_, record, column.feature().key);
    }
    uint64_t size = 1;
    for (const uint64_t extent : shape_) {
      if (__builtin_mul_overflow(size, extent, &size) || size > INT64_MAX) {
        throw_bad_input("the element count of the shape of '{}' overflows int64",
                        column.feature().key);
      }
    }
    // An all-zero sparse tensor has a shape, but no keys or values.
    if (!keys_.empty() || (!shape_.empty() && size > 0 && column.row_size() == 0)) {
      if (shape_.empty()) throw_bad_input("'{}' has keys, but no shape", column.feature().key);
      column.end_sparse_row(keys_, size);
    } else if (!shape_.empty() && size != column.row_size()) {
      throw_bad_input("'{}' has {} values, but its stored shape has {} elements",
                      column.feature().key, column.row_size(), size);
    } else {
      column.end_row();
    }
  }
}

void Decoder::add_example_feature(std::string_view feature, Column& column) {
  for_each_field(feature, [&](const Field& list) {
    if (list.type != wire::kLengthDelimited || list.number > example::kInt64List) return;
    const int previous_kind = std::exchange(oneof_case_, static_cast<int>(list.number));
    if (previous_kind != 0 && previous_kind != oneof_case_) column.clear_row();
    for_each_field(list.bytes, [&](const Field& items) {
      if (oneof_case_ == example::kFloatList &&
          items.is_repeated(example::kItems, wire::kFixed32)) {
        column.add_floats(items.bytes);
      } else if (oneof_case_ == example::kInt64List &&
                 items.is_repeated(example::kItems, wire::kVarint)) {
        column.add_varints(items.bytes, /*are_int32=*/false);
      } else if (oneof_case_ == example::kBytesList && items.is_length_delimited(example::kItems)) {
        column.add_bytes(items.bytes);
      }
    });
  });
}

void Decoder::add_aialgs_value(std::string_view value, Column& column) {
  using namespace aialgs;
  for_each_field(value, [&](const Field& tensor) {
    if (!tensor.is_length_delimited(kFloat32Tensor) &&
        !tensor.is_length_delimited(kFloat64Tensor) && !tensor.is_length_delimited(kInt32Tensor) &&
        !tensor.is_length_delimited(kBytes)) {
      return;
    }
    if (std::exchange(oneof_case_, static_cast<int>(tensor.number)) !=
        static_cast<int>(tensor.number)) {
      column.clear_row();
      keys_.clear();
      shape_.clear();
    }
    for_each_field(tensor.bytes, [&](const Field& field) {
      if (oneof_case_ == kBytes) {
        if (field.is_length_delimited(kValues)) column.add_bytes(field.bytes);
      } else if (field.is_repeated(kKeys, wire::kVarint)) {
        append_varints(field.bytes, keys_);
      } else if (field.is_repeated(kShape, wire::kVarint)) {
        append_varints(field.bytes, shape_);
      } else if (oneof_case_ == kFloat32Tensor && field.is_repeated(kValues, wire::kFixed32)) {
        column.add_floats(field.bytes);
      } else if (oneof_case_ == kFloat64Tensor && field.is_repeated(kValues, wire::kFixed64)) {
        column.add_doubles(field.bytes);
      } else if (oneof_case_ == kInt32Tensor && field.is_repeated(kValues, wire::kVarint)) {
        column.add_varints(field.bytes, /*are_int32=*/true);
      }
    });
  });
}

size_t Decoder::compute_ragged_size(size_t total, bool in_bytes) const {
  size_t fixed = 0;
  bool has_ragged = false;
  for (const Column& column : columns_) {
    const Feature& feature = column.feature();
    has_ragged |= feature.is_ragged;
    if (!feature.is_ragged)
      fixed += feature.count * (in_bytes ? get_element_bytes(feature.element_type) : 1);
  }
  if (has_ragged ? total < fixed : total != fixed) {
    throw_bad_input("the record has {} {}, but the features require {}{}", total,
                    in_bytes ? "bytes" : "values", fixed, has_ragged ? " or more" : "");
  }
  return total - fixed;
}

void Decoder::decode_raw(std::string_view record) {
  const size_t ragged = compute_ragged_size(record.size(), /*in_bytes=*/true);
  for (Column& column : columns_) {
    const Feature& feature = column.feature();
    const size_t size =
        feature.is_ragged ? ragged : feature.count * get_element_bytes(feature.element_type);
    column.add_bytes(wire::read_bytes(record, size));
    column.end_row();
  }
}

void Decoder::decode_csv(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.find('\0') != std::string_view::npos)
    throw_bad_input("the line is UTF-16 or binary, not UTF-8");
  // Tabs are not trimmed, since a leading tab delimits an empty cell.
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  line = line.substr(0, line.find_last_not_of(" \r") + 1);
  if (line.find('\r') != std::string_view::npos)
    throw_bad_input("lines must end in LF or CRLF, not CR");
  split_cells(line, detect_delimiter(line), cells_);
  // Spreadsheets pad rows with empty cells.
  while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  if (cells_.empty()) return;
  const size_t ragged = compute_ragged_size(cells_.size(), /*in_bytes=*/false);
  auto cell = cells_.begin();
  for (Column& column : columns_) {
    const size_t count = column.feature().is_ragged ? ragged : column.feature().count;
    for (size_t i = 0; i < count; ++i) column.add_number(*cell++);
    column.end_row();
  }
}

}  // namespace tensmith::records
