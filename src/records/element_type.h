// The element types of decoded and encoded tensors.
#pragma once

#include <type_traits>

#include "records/bytes.h"

namespace tensmith::records {

// The values are those of the table in python/tensmith/records/formats.py.
enum class ElementType {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat32,
  kFloat64,
  kFloat16,
  kBfloat16,
  kBytes,
};

struct Bfloat16 {
  Bfloat16() = default;
  // Rounds to nearest even.
  explicit Bfloat16(float value) {
    const auto float_bits = load_unaligned<uint32_t>(reinterpret_cast<const char*>(&value));
    bits = value != value ? 0x7fc0 : (float_bits + 0x7fff + ((float_bits >> 16) & 1)) >> 16;
  }
  explicit operator float() const {
    const uint32_t float_bits = uint32_t{bits} << 16;
    return load_unaligned<float>(reinterpret_cast<const char*>(&float_bits));
  }
  uint16_t bits;
};

#if defined(__x86_64__)
using Float16 = _Float16;
#else
using Float16 = __fp16;
#endif

// Calls `visit` with a std::type_identity of the C++ type. Bytes count as uint8.
template <class Visit>
auto dispatch_element_type(ElementType element_type, const Visit& visit) {
  switch (element_type) {
    case ElementType::kBool: return visit(std::type_identity<bool>());
    case ElementType::kInt8: return visit(std::type_identity<int8_t>());
    case ElementType::kInt16: return visit(std::type_identity<int16_t>());
    case ElementType::kInt32: return visit(std::type_identity<int32_t>());
    case ElementType::kInt64: return visit(std::type_identity<int64_t>());
    case ElementType::kUint16: return visit(std::type_identity<uint16_t>());
    case ElementType::kUint32: return visit(std::type_identity<uint32_t>());
    case ElementType::kUint64: return visit(std::type_identity<uint64_t>());
    case ElementType::kFloat32: return visit(std::type_identity<float>());
    case ElementType::kFloat64: return visit(std::type_identity<double>());
    case ElementType::kFloat16: return visit(std::type_identity<Float16>());
    case ElementType::kBfloat16: return visit(std::type_identity<Bfloat16>());
    default: return visit(std::type_identity<uint8_t>());
  }
}

inline size_t get_element_bytes(ElementType element_type) {
  return dispatch_element_type(element_type,
                               []<class T>(std::type_identity<T>) { return sizeof(T); });
}

}  // namespace tensmith::records
