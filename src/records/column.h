#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "records/element_type.h"

namespace tensmith::records {

struct Feature {
  std::string key;
  ElementType element_type;
  // The value count of a record. If `is_ragged`, a record may have any multiple of it.
  uint64_t count;
  bool is_ragged;
  bool is_sparse;  // Return indices and values, without the implicit zeros.
  // Used if a record lacks the feature: `count` elements, or one string that is repeated.
  std::optional<std::string> default_value;
};

// One feature's values over a batch, converted as they are added. Throws BadInput for a value that
// the element type cannot represent, or for a row of the wrong length.
class Column {
 public:
  Column(const Feature& feature, size_t row_count);

  const Feature& feature() const { return *feature_; }

  // These take unaligned arrays.
  void add_floats(std::string_view packed);
  void add_doubles(std::string_view packed);
  void add_varints(std::string_view packed, bool are_int32);
  // Adds one string to a bytes feature, or raw little-endian elements to a numeric feature.
  void add_bytes(std::string_view bytes);
  void add_number(std::string_view text);

  // Discards the values of the current row.
  void clear_row();
  void end_row();
  // `keys` are the indices of the row's values in a dense row of `size` elements.
  void end_sparse_row(std::span<const uint64_t> keys, uint64_t size);
  // Returns false if the feature has no default value.
  bool end_missing_row();
  size_t row_size() const { return size_ - row_start_; }

  Buffer values;
  Buffer row_ends;        // int64: the end of each row, in elements.
  Buffer sparse_indices;  // int64: the index of each value in its row, for a sparse feature.
  Buffer string_ends;     // int64: the end offset of each string in `values`, for a bytes feature.

 private:
  template <class Source>
  void add_values(const char* source, size_t count);
  void check_size(uint64_t size) const;
  void close_row();

  const Feature* feature_;
  size_t element_bytes_;
  size_t size_ = 0;
  size_t row_start_ = 0;
  size_t row_start_byte_ = 0;
  Buffer scratch_;
};

}  // namespace tensmith::records
