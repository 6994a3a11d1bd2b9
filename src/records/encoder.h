#pragma once

#include <string>
#include <vector>

#include "records/element_type.h"
#include "records/schemas.h"

namespace tensmith::records {

// A contiguous tensor with one record for each index of axis 0.
struct RowTensor {
  std::string key;  // For JSON, quoted and escaped.
  ElementType element_type;
  std::vector<int64_t> shape;  // Of one row.
  const char* data;
};

// Encodes each row of `tensors` as a record, losslessly: if a schema has no list for a dtype, the
// elements are stored as raw bytes, which Decoder also accepts.
class Encoder {
 public:
  Encoder(Payload payload, std::vector<RowTensor> tensors);

  // The result is valid until the next call.
  std::string_view encode_row(size_t row);

 private:
  void add_entry(const RowTensor& tensor, std::string_view elements);
  void add_text(const RowTensor& tensor, const char*& element, size_t axis);

  Payload payload_;
  std::vector<RowTensor> tensors_;
  std::vector<size_t> row_bytes_;
  Buffer record_;
  Buffer wrapped_;
  Buffer list_;
  Buffer shape_;
};

}  // namespace tensmith::records
