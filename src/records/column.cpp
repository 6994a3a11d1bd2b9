#include "records/column.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "records/wire.h"

namespace tensmith::records {
namespace {

// Caps preallocation, so that a wrong shape causes a validation error and not a huge allocation.
constexpr size_t kMaxReservedBytes = 1 << 26;

template <class Target, class Source>
bool is_representable(Source value) {
  using Limits = std::numeric_limits<Target>;
  if constexpr (std::is_same_v<Target, bool>) {
    return value == 0 || value == 1;
  } else if constexpr (std::is_integral_v<Source>) {
    return std::in_range<Target>(value);
  } else {
    const double exclusive_max = 2.0 * static_cast<double>(Limits::max() / 2 + 1);
    return value >= static_cast<double>(Limits::min()) && value < exclusive_max &&
           value == std::trunc(value);
  }
}

template <class Target, class Source>
Target convert_value(Source value, const std::string& key) {
  if constexpr (std::is_integral_v<Target>) {
    if (!is_representable<Target>(value))
      throw_bad_input("feature '{}' has the value {}, which its dtype cannot represent", key,
                      value);
  }
  if constexpr (std::is_same_v<Target, Bfloat16>) {
    return Bfloat16(static_cast<float>(value));
  } else {
    return static_cast<Target>(value);
  }
}

template <class T>
bool parse_number(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

bool equals_ignoring_case(std::string_view text, std::string_view lowercase) {
  return std::ranges::equal(text, lowercase, [](char a, char b) { return (a | 0x20) == b; });
}

}  // namespace

Column::Column(const Feature& feature, size_t row_count)
    : feature_(&feature), element_bytes_(get_element_bytes(feature.element_type)) {
  const size_t row_bytes = std::min(feature.count, kMaxReservedBytes) * element_bytes_;
  values.reserve(feature.is_sparse ? 0 : std::min(row_count * row_bytes, kMaxReservedBytes));
  row_ends.reserve(row_count * sizeof(int64_t));
}

template <class Source>
void Column::add_values(const char* source, size_t count) {
  if (count == 0) return;
  if (feature_->element_type == ElementType::kBytes)
    throw_bad_input("feature '{}' has numeric values, expected bytes", feature_->key);
  char* const target = values.extend(count * element_bytes_);
  size_ += count;
  dispatch_element_type(feature_->element_type, [&]<class Target>(std::type_identity<Target>) {
    if constexpr (std::is_same_v<Target, Source>) {
      std::memcpy(target, source, count * sizeof(Source));
    } else {
      for (size_t i = 0; i < count; ++i) {
        const auto value = load_unaligned<Source>(source + i * sizeof(Source));
        reinterpret_cast<Target*>(target)[i] = convert_value<Target>(value, feature_->key);
      }
    }
  });
}

void Column::add_floats(std::string_view packed) {
  if (packed.size() % sizeof(float) != 0) wire::throw_malformed();
  add_values<float>(packed.data(), packed.size() / sizeof(float));
}

void Column::add_doubles(std::string_view packed) {
  if (packed.size() % sizeof(double) != 0) wire::throw_malformed();
  add_values<double>(packed.data(), packed.size() / sizeof(double));
}

void Column::add_varints(std::string_view packed, bool are_int32) {
  auto* const numbers =
      reinterpret_cast<int64_t*>(scratch_.reserve_tail(packed.size() * sizeof(int64_t)));
  size_t count = 0;
  while (!packed.empty()) {
    const uint64_t bits = wire::read_varint(packed);
    numbers[count++] = are_int32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }
  add_values<int64_t>(scratch_.data(), count);
}

void Column::add_bytes(std::string_view bytes) {
  if (feature_->element_type == ElementType::kBool)
    return add_values<uint8_t>(bytes.data(), bytes.size());
  values.append(bytes);
  if (feature_->element_type == ElementType::kBytes) {
    string_ends.append_value<int64_t>(values.size());
    ++size_;
  } else if (bytes.size() % element_bytes_ == 0) {
    size_ += bytes.size() / element_bytes_;
  } else {
    throw_bad_input("feature '{}' has {} bytes, which is not a multiple of the element size {}",
                    feature_->key, bytes.size(), element_bytes_);
  }
}

void Column::add_number(std::string_view text) {
  if (feature_->element_type == ElementType::kBytes) return add_bytes(text);
  const std::string_view digits = text.substr(text.starts_with('+') && !text.starts_with("+-"));
  const auto try_add_as = [&](auto value) {
    if (!parse_number(digits, value)) return false;
    add_values<decltype(value)>(reinterpret_cast<const char*>(&value), 1);
    return true;
  };
  // Parsing as double would round a float32 twice, and lose precision for large integers.
  if (feature_->element_type == ElementType::kFloat32 && try_add_as(float{})) return;
  if (feature_->element_type <= ElementType::kUint64 &&
      (try_add_as(int64_t{}) || try_add_as(uint64_t{}))) {
    return;
  }
  if (try_add_as(double{})) return;
  if (equals_ignoring_case(text, "true") || equals_ignoring_case(text, "false")) {
    return add_number(equals_ignoring_case(text, "true") ? "1" : "0");
  }
  throw_bad_input("'{}' is not a number", text.substr(0, 40));
}

void Column::clear_row() {
  size_ = row_start_;
  values.resize(row_start_byte_);
  if (feature_->element_type == ElementType::kBytes) string_ends.resize(size_ * sizeof(int64_t));
}

void Column::check_size(uint64_t size) const {
  if (feature_->is_ragged ? size % feature_->count != 0 : size != feature_->count) {
    throw_bad_input("'{}' has {} values, but its shape requires {}{}", feature_->key, size,
                    feature_->is_ragged ? "a multiple of " : "", feature_->count);
  }
}

void Column::close_row() {
  row_ends.append_value<int64_t>(size_);
  row_start_ = size_;
  row_start_byte_ = values.size();
}

void Column::end_row() {
  check_size(row_size());
  if (feature_->is_sparse) {
    for (size_t i = 0; i < row_size(); ++i) sparse_indices.append_value<int64_t>(i);
  }
  close_row();
}

void Column::end_sparse_row(std::span<const uint64_t> keys, uint64_t size) {
  const std::string& name = feature_->key;
  check_size(size);
  if (feature_->element_type == ElementType::kBytes)
    throw_bad_input("feature '{}' has numeric values, expected bytes", name);
  if (keys.size() != row_size()) {
    throw_bad_input("'{}' has {} keys for {} values", name, keys.size(), row_size());
  }
  for (const uint64_t key : keys) {
    if (key >= size)
      throw_bad_input("'{}' has the key {}, which is out of range [0, {})", name, key, size);
  }
  if (std::ranges::adjacent_find(keys, std::greater_equal()) != keys.end()) {
    std::vector<uint64_t> sorted(keys.begin(), keys.end());
    std::ranges::sort(sorted);
    const auto repeated = std::ranges::adjacent_find(sorted);
    if (repeated != sorted.end()) throw_bad_input("'{}' has the duplicate key {}", name, *repeated);
  }
  if (feature_->is_sparse) {
    sparse_indices.append({reinterpret_cast<const char*>(keys.data()), keys.size_bytes()});
    return close_row();
  }
  // Otherwise a small record could request an unbounded allocation.
  if (feature_->is_ragged)
    throw_bad_input("'{}' is sparse, so its shape must be fully static", name);
  scratch_.append(values.view().substr(row_start_byte_));
  clear_row();
  char* const row = values.extend(size * element_bytes_);
  std::memset(row, 0, size * element_bytes_);
  for (size_t i = 0; i < keys.size(); ++i) {
    std::memcpy(row + keys[i] * element_bytes_, scratch_.data() + i * element_bytes_,
                element_bytes_);
  }
  scratch_.resize(0);
  size_ += size;
  close_row();
}

bool Column::end_missing_row() {
  if (!feature_->default_value) return false;
  if (!feature_->is_ragged && !feature_->is_sparse) {
    const size_t strings = feature_->element_type == ElementType::kBytes ? feature_->count : 1;
    for (size_t i = 0; i < strings; ++i) add_bytes(*feature_->default_value);
  }
  close_row();
  return true;
}

}  // namespace tensmith::records
