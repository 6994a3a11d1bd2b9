#include "records/encoder.h"

#include <charconv>
#include <cmath>

#include "records/wire.h"

namespace tensmith::records {
namespace {

constexpr size_t kMaxNumberLength = 32;

enum class ListKind { kFloat32, kFloat64, kInteger, kBytes };

template <class T>
auto load_promoted(const char* element) {
  if constexpr (std::is_same_v<T, bool>) {
    return *element != 0 ? 1 : 0;
  } else if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, Float16>) {
    return +load_unaligned<T>(element);
  } else {
    return static_cast<float>(load_unaligned<T>(element));
  }
}

// Selects the schema's list type for `elements`, and replaces them with their encoding in it.
template <class T>
ListKind encode_list(bool is_example, std::string_view& elements, Buffer& list) {
  if constexpr (std::is_same_v<T, float>) {
    return ListKind::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return is_example ? ListKind::kBytes : ListKind::kFloat64;
  } else {
    list.resize(0);
    for (size_t i = 0; i < elements.size(); i += sizeof(T)) {
      const auto value = load_promoted<T>(&elements[i]);
      if constexpr (std::is_integral_v<T>) {
        const bool is_representable =
            is_example ? std::in_range<int64_t>(value) : std::in_range<int32_t>(value);
        if (!is_representable) return ListKind::kBytes;
        wire::write_varint(static_cast<int64_t>(value), list);
      } else {
        list.append_value(value);
      }
    }
    elements = list.view();
    return std::is_integral_v<T> ? ListKind::kInteger : ListKind::kFloat32;
  }
}

int get_field_number(ListKind list, bool is_example) {
  switch (list) {
    case ListKind::kFloat32: return is_example ? example::kFloatList : aialgs::kFloat32Tensor;
    case ListKind::kFloat64: return aialgs::kFloat64Tensor;
    case ListKind::kInteger: return is_example ? example::kInt64List : aialgs::kInt32Tensor;
    default: return is_example ? example::kBytesList : aialgs::kBytes;
  }
}

// Appends the shortest decimal representation that round-trips.
template <class T>
void append_number(const char* element, Buffer& text) {
  const auto value = load_promoted<T>(element);
  // JSON has no literals for non-finite values; these are the ones that Python and JavaScript use.
  if (std::isnan(value)) return text.append("NaN");
  if (std::isinf(value)) return text.append(value > 0 ? "Infinity" : "-Infinity");
  char* const start = text.reserve_tail(kMaxNumberLength);
  text.resize(text.size() + (std::to_chars(start, start + kMaxNumberLength, value).ptr - start));
}

}  // namespace

Encoder::Encoder(Payload payload, std::vector<RowTensor> tensors)
    : payload_(payload), tensors_(std::move(tensors)) {
  for (const RowTensor& tensor : tensors_) {
    size_t bytes = get_element_bytes(tensor.element_type);
    for (const int64_t extent : tensor.shape) bytes *= extent;
    row_bytes_.push_back(bytes);
  }
}

std::string_view Encoder::encode_row(size_t row) {
  record_.resize(0);
  if (payload_ == Payload::kJson) record_.append_value('{');
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const RowTensor& tensor = tensors_[i];
    const char* elements = tensor.data + row * row_bytes_[i];
    if (payload_ == Payload::kRaw) {
      record_.append({elements, row_bytes_[i]});
    } else if (payload_ == Payload::kJson) {
      if (i > 0) record_.append_value(',');
      record_.append(tensor.key);
      record_.append_value(':');
      add_text(tensor, elements, 0);
    } else if (payload_ != Payload::kCsv) {
      add_entry(tensor, {elements, row_bytes_[i]});
    } else if (row_bytes_[i] > 0) {
      if (record_.size() > 0) record_.append_value(',');
      add_text(tensor, elements, 0);
    }
  }
  if (payload_ == Payload::kJson) record_.append_value('}');
  if (payload_ != Payload::kExample) return record_.view();
  wrapped_.resize(0);
  wire::write_length_delimited(example::kFeatures, record_.view(), wrapped_);
  return wrapped_.view();
}

void Encoder::add_entry(const RowTensor& tensor, std::string_view elements) {
  const bool is_example = payload_ == Payload::kExample;
  const ListKind list = dispatch_element_type(
      tensor.element_type,
      [&]<class T>(std::type_identity<T>) { return encode_list<T>(is_example, elements, list_); });
  shape_.resize(0);
  if (!is_example && list != ListKind::kBytes && tensor.shape.size() > 1) {
    for (const int64_t extent : tensor.shape) wire::write_varint(extent, shape_);
  }
  std::string_view key = tensor.key;
  const bool is_label = !is_example && key.starts_with(aialgs::kLabelPrefix);
  if (is_label) key.remove_prefix(aialgs::kLabelPrefix.size());

  using wire::compute_field_size;
  const size_t list_bytes = compute_field_size(elements.size()) +
                            (shape_.size() > 0 ? compute_field_size(shape_.size()) : 0);
  const size_t value_bytes = compute_field_size(list_bytes);
  static_assert(example::kItems == aialgs::kFeatures && example::kItems == aialgs::kValues);
  wire::write_field_header(is_label ? aialgs::kLabel : example::kItems,
                           compute_field_size(key.size()) + compute_field_size(value_bytes),
                           record_);
  wire::write_length_delimited(map_entry::kKey, key, record_);
  wire::write_field_header(map_entry::kValue, value_bytes, record_);
  wire::write_field_header(get_field_number(list, is_example), list_bytes, record_);
  wire::write_length_delimited(example::kItems, elements, record_);
  if (shape_.size() > 0) wire::write_length_delimited(aialgs::kShape, shape_.view(), record_);
}

void Encoder::add_text(const RowTensor& tensor, const char*& element, size_t axis) {
  const bool is_json = payload_ == Payload::kJson;
  if (axis == tensor.shape.size()) {
    if (is_json && tensor.element_type == ElementType::kBool) {
      return record_.append(*element++ != 0 ? "true" : "false");
    }
    return dispatch_element_type(tensor.element_type, [&]<class T>(std::type_identity<T>) {
      append_number<T>(std::exchange(element, element + sizeof(T)), record_);
    });
  }
  if (is_json) record_.append_value('[');
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    if (i > 0) record_.append_value(',');
    add_text(tensor, element, axis + 1);
  }
  if (is_json) record_.append_value(']');
}

}  // namespace tensmith::records
