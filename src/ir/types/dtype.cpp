#include "ir/types/dtype.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "ir/types/float_format.h"

namespace tensmith::ir {

std::string to_string(DType dtype) {
  if (dtype.is_bool()) return "bool";
  if (dtype.is_float() && dtype.is_storage_only()) return get_float_format(dtype).name;
  const char* family = dtype.is_float() ? "float" : dtype.is_signed_int() ? "int" : "uint";
  return family + std::to_string(dtype.bits);
}

Scalar Scalar::from_integer(DType dtype, int64_t value) {
  if (dtype.is_float()) return from_double(dtype, static_cast<double>(value));
  if (dtype.is_bool()) return {dtype, value != 0 ? 1U : 0U};
  return {dtype, static_cast<uint64_t>(value) & (~uint64_t{0} >> (64U - dtype.bits))};
}

Scalar Scalar::from_double(DType dtype, double value) {
  if (dtype == kFloat64) return {dtype, std::bit_cast<uint64_t>(value)};
  if (dtype == kFloat32) return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (dtype.is_float()) return {dtype, get_float_format(dtype).encode(value)};
  if (dtype.is_bool()) return from_integer(dtype, value != 0 ? 1 : 0);
  if (value >= highest(dtype).to_double()) return highest(dtype);
  if (value <= lowest(dtype).to_double()) return lowest(dtype);
  return from_integer(dtype, std::isnan(value) ? 0 : static_cast<int64_t>(value));
}

Scalar Scalar::load(DType dtype, const std::byte* address) {
  Scalar scalar{dtype};
  std::memcpy(&scalar.bits, address, dtype.get_byte_size());
  if (dtype.bits < 8) scalar.bits &= (1U << dtype.bits) - 1;
  return dtype.is_bool() ? from_integer(dtype, static_cast<int64_t>(scalar.bits)) : scalar;
}

Scalar Scalar::lowest(DType dtype) {
  if (dtype.is_float()) return from_double(dtype, -HUGE_VAL);
  return {dtype, dtype.is_signed_int() ? uint64_t{1} << (dtype.bits - 1U) : 0};
}

Scalar Scalar::highest(DType dtype) {
  if (dtype.is_float()) return from_double(dtype, HUGE_VAL);
  return from_integer(dtype, static_cast<int64_t>(~lowest(dtype).bits));
}

int64_t Scalar::to_integer() const {
  if (dtype.is_float()) return from_double(kInt64, to_double()).to_integer();
  if (!dtype.is_signed_int()) return static_cast<int64_t>(bits);
  const unsigned unused = 64U - dtype.bits;
  return static_cast<int64_t>(bits << unused) >> unused;
}

double Scalar::to_double() const {
  if (dtype == kFloat64) return std::bit_cast<double>(bits);
  if (dtype == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype.is_float()) return get_float_format(dtype).decode(static_cast<uint32_t>(bits));
  return dtype.is_signed_int() ? static_cast<double>(to_integer()) : static_cast<double>(bits);
}

std::string to_string(const Scalar& scalar) {
  if (scalar.dtype == kFloat32) return fmt::format("{}", static_cast<float>(scalar.to_double()));
  if (scalar.dtype.is_float()) return fmt::format("{}", scalar.to_double());
  return scalar.dtype.is_signed_int() ? std::to_string(scalar.to_integer())
                                      : std::to_string(scalar.bits);
}

}  // namespace tensmith::ir
