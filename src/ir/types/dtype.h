// Element types and typed scalar values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensmith::ir {

struct DType {
  // The enumerator values are DLPack's type codes.
  enum class Kind : uint8_t {
    kInt = 0,
    kUInt = 1,
    kFloat = 2,
    kBFloat = 4,
    kBool = 6,
    kE4M3FN = 10,
    kE4M3FNUZ = 11,
    kE5M2 = 12,
    kE5M2FNUZ = 13,
    kE8M0 = 14,
    kE2M3 = 15,
    kE3M2 = 16,
    kE2M1 = 17,
  };

  Kind kind = Kind::kFloat;
  uint8_t bits = 32;

  // A sub-byte element is stored in the low bits of one byte.
  constexpr int get_byte_size() const { return (bits + 7) / 8; }
  constexpr bool is_float() const { return !is_integer() && !is_bool(); }
  constexpr bool is_bool() const { return kind == Kind::kBool; }
  constexpr bool is_signed_int() const { return kind == Kind::kInt; }
  constexpr bool is_integer() const { return kind == Kind::kInt || kind == Kind::kUInt; }
  // Storage-only types support copy, select and cast, but no arithmetic.
  constexpr bool is_storage_only() const { return bits < (is_float() ? 32 : 8); }
  bool operator==(const DType&) const = default;
};

inline constexpr DType kBool{DType::Kind::kBool, 8};
inline constexpr DType kInt8{DType::Kind::kInt, 8};
inline constexpr DType kInt16{DType::Kind::kInt, 16};
inline constexpr DType kInt32{DType::Kind::kInt, 32};
inline constexpr DType kInt64{DType::Kind::kInt, 64};
inline constexpr DType kUInt8{DType::Kind::kUInt, 8};
inline constexpr DType kUInt16{DType::Kind::kUInt, 16};
inline constexpr DType kUInt32{DType::Kind::kUInt, 32};
inline constexpr DType kUInt64{DType::Kind::kUInt, 64};
inline constexpr DType kFloat32{DType::Kind::kFloat, 32};
inline constexpr DType kFloat64{DType::Kind::kFloat, 64};

inline constexpr DType kInt2{DType::Kind::kInt, 2};
inline constexpr DType kInt4{DType::Kind::kInt, 4};
inline constexpr DType kUInt2{DType::Kind::kUInt, 2};
inline constexpr DType kUInt4{DType::Kind::kUInt, 4};
inline constexpr DType kFloat16{DType::Kind::kFloat, 16};
inline constexpr DType kBFloat16{DType::Kind::kBFloat, 16};
inline constexpr DType kFloat8E4M3FN{DType::Kind::kE4M3FN, 8};
inline constexpr DType kFloat8E4M3FNUZ{DType::Kind::kE4M3FNUZ, 8};
inline constexpr DType kFloat8E5M2{DType::Kind::kE5M2, 8};
inline constexpr DType kFloat8E5M2FNUZ{DType::Kind::kE5M2FNUZ, 8};
inline constexpr DType kFloat8E8M0{DType::Kind::kE8M0, 8};
inline constexpr DType kFloat6E2M3{DType::Kind::kE2M3, 6};
inline constexpr DType kFloat6E3M2{DType::Kind::kE3M2, 6};
inline constexpr DType kFloat4E2M1{DType::Kind::kE2M1, 4};

std::string to_string(DType dtype);

struct Scalar {
  DType dtype;
  uint64_t bits = 0;  // As stored in memory, little-endian, zero above the type's width.

  // Integers wrap to the type's width; a double is truncated when `dtype` is an integer.
  static Scalar from_integer(DType dtype, int64_t value);
  static Scalar from_double(DType dtype, double value);
  static Scalar load(DType dtype, const std::byte* address);
  // Minus and plus infinity for floats.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  int64_t to_integer() const;
  double to_double() const;
  bool operator==(const Scalar&) const = default;
};

std::string to_string(const Scalar& scalar);

}  // namespace tensmith::ir
