// The names of dtypes and devices.
#include <algorithm>
#include <charconv>
#include <optional>

#include "allocation.h"
#include "name_tables.h"

namespace tensmith::ffi {
namespace {

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

template <class Number>
bool read_number(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

std::optional<DLDataType> parse_dtype(std::string_view name, uint8_t code) {
  DLDataType dtype{code, kFamilies[code].fixed_bits, 1};
  if (!consume_prefix(name, kFamilies[code].name)) return std::nullopt;
  if (dtype.bits == 0 && !read_number(name, dtype.bits)) return std::nullopt;
  if (consume_prefix(name, "x") && !read_number(name, dtype.lanes)) return std::nullopt;
  const bool power_of_two = dtype.bits != 0 && (dtype.bits & (dtype.bits - 1)) == 0;
  if (!name.empty() || dtype.lanes == 0 || (kFamilies[code].fixed_bits == 0 && !power_of_two)) {
    return std::nullopt;
  }
  return dtype;
}

std::optional<DLDevice> parse_device(std::string_view name, size_t type) {
  int32_t index = 0;
  if (kDevices[type] == nullptr || !consume_prefix(name, kDevices[type])) return std::nullopt;
  if (consume_prefix(name, ":") && !read_number(name, index)) return std::nullopt;
  if (!name.empty() || index < 0) return std::nullopt;
  return DLDevice{static_cast<DLDeviceType>(type), index};
}

// Tries the name against each of the `count` rows of a table.
template <class T, class Parse>
int parse_by_table(std::string_view name, size_t count, Parse parse, const char* expected,
                   T* parsed) {
  return guard([&] {
    for (size_t row = 0; row < count; ++row) {
      if (const auto match = parse(name, row)) {
        *parsed = *match;
        return;
      }
    }
    fail("ValueError", "'" + std::string(name) + "' is not the name of " + expected);
  });
}

}  // namespace

TENSMITH_FFI_API void tensmith_ffi_dtype_name(DLDataType dtype, TensmithName* name) {
  write_name(dtype, name->text, sizeof *name);
}

TENSMITH_FFI_API int tensmith_ffi_dtype_parse(const char* name, size_t size, DLDataType* dtype) {
  return parse_by_table({name, size}, std::size(kFamilies), parse_dtype,
                        "a dtype, such as 'float32'", dtype);
}

TENSMITH_FFI_API void tensmith_ffi_device_name(DLDevice device, TensmithName* name) {
  write_name(device, name->text, sizeof *name);
}

TENSMITH_FFI_API int tensmith_ffi_device_parse(const char* name, size_t size, DLDevice* device) {
  return parse_by_table({name, size}, std::size(kDevices), parse_device,
                        "a device, such as 'cpu' or 'cuda:0'", device);
}

}  // namespace tensmith::ffi
