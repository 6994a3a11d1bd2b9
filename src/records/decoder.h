#pragma once

#include "records/column.h"
#include "records/schemas.h"

namespace tensmith::records {

// Decodes each record into one row of every feature's column.
class Decoder {
 public:
  // `features` must outlive the decoder. Raw and CSV records store the features in this order.
  Decoder(Payload payload, std::span<const Feature> features, size_t row_count);

  // Throws BadInput, which invalidates the columns. A blank CSV line adds no row.
  void decode_record(std::string_view record);

  std::span<Column> columns() { return columns_; }

 private:
  void decode_message(std::string_view record);
  void add_example_feature(std::string_view feature, Column& column);
  void add_aialgs_value(std::string_view value, Column& column);
  void decode_raw(std::string_view record);
  void decode_csv(std::string_view line);
  // Returns `total` (bytes or cells) minus the size of all fixed-size features.
  size_t compute_ragged_size(size_t total, bool in_bytes) const;

  struct FeatureEntry {
    std::string_view entry;
    int field_number = 0;  // Of the map that contains the entry, or 0 if it is missing.
  };

  Payload payload_;
  std::vector<Column> columns_;
  std::vector<FeatureEntry> entries_;
  std::vector<uint64_t> keys_;
  std::vector<uint64_t> shape_;
  std::vector<std::string_view> cells_;
  int oneof_case_ = 0;  // The oneof field number of the current row's values.
};

}  // namespace tensmith::records
