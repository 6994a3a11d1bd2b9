// Protobuf's wire format. The schemas have few fields, and parsing them in place decodes values
// directly into a tensor, without an intermediate message.
#pragma once

#include "records/bytes.h"
#include "records/errors.h"

namespace tensmith::records::wire {

enum WireType {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5
};

constexpr size_t kMaxVarintBytes = 10;

[[noreturn]] inline void throw_malformed() {
  throw_bad_input("the record is not a valid protobuf message");
}

inline uint64_t read_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < std::min(bytes.size(), kMaxVarintBytes); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    value |= uint64_t{byte & 0x7fU} << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return value;
    }
  }
  throw_malformed();
}

inline std::string_view read_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw_malformed();
  const std::string_view prefix(bytes.data(), count);
  bytes.remove_prefix(count);
  return prefix;
}

struct Field {
  uint64_t number;
  WireType type;
  std::string_view bytes;  // A scalar has the same encoding as a packed list of one.

  bool is_length_delimited(uint64_t expected_number) const {
    return number == expected_number && type == kLengthDelimited;
  }
  bool is_repeated(uint64_t expected_number, WireType element) const {
    return number == expected_number && (type == kLengthDelimited || type == element);
  }
};

// Visits a message's fields in order. Skips groups, which the supported schemas do not use.
template <class Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  size_t open_groups = 0;
  while (!message.empty()) {
    const uint64_t tag = read_varint(message);
    Field field{tag >> 3, static_cast<WireType>(tag & 7), {}};
    if (field.number == 0) throw_malformed();
    if (field.type == kLengthDelimited) {
      const uint64_t size = read_varint(message);
      field.bytes = read_bytes(message, size);
    } else if (field.type == kVarint) {
      std::string_view remaining = message;
      read_varint(remaining);
      field.bytes = read_bytes(message, message.size() - remaining.size());
    } else if (field.type == kFixed32 || field.type == kFixed64) {
      field.bytes = read_bytes(message, field.type == kFixed32 ? 4 : 8);
    } else if (field.type == kGroupStart) {
      ++open_groups;
    } else if (field.type != kGroupEnd || open_groups-- == 0) {
      throw_malformed();
    }
    if (open_groups == 0) visit(field);
  }
  if (open_groups != 0) throw_malformed();
}

constexpr size_t compute_varint_size(uint64_t value) {
  size_t count = 1;
  for (; value >= 0x80; value >>= 7) ++count;
  return count;
}

inline void write_varint(uint64_t value, Buffer& out) {
  char* const start = out.reserve_tail(kMaxVarintBytes);
  char* end = start;
  for (; value >= 0x80; value >>= 7) *end++ = static_cast<char>(value | 0x80);
  *end++ = static_cast<char>(value);
  out.resize(out.size() + (end - start));
}

// Field numbers here are below 16, so a tag is one byte.
constexpr size_t compute_field_size(size_t size) { return 1 + compute_varint_size(size) + size; }

inline void write_field_header(int number, size_t size, Buffer& out) {
  write_varint(number << 3 | kLengthDelimited, out);
  write_varint(size, out);
}

inline void write_length_delimited(int number, std::string_view bytes, Buffer& out) {
  write_field_header(number, bytes.size(), out);
  out.append(bytes);
}

}  // namespace tensmith::records::wire
