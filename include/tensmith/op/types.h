// The API for shape inference: element types, and sizes that may be symbolic.
#pragma once

#include <tensmith/op_abi.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace tensmith::op {

// Python sees this as TypeError, std::invalid_argument as ValueError, and most other exceptions as
// RuntimeError.
struct TypeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

namespace detail {

// Unwinds the op when the host has recorded an error.
struct Failed {};

inline void check(int32_t status) {
  if (status != 0) throw Failed{};
}

// The call whose outputs this thread is inferring.
inline thread_local const TensmithOpCall* current_inference_call = nullptr;

inline const TensmithOpCall* get_inference_call() {
  if (current_inference_call == nullptr) throw std::logic_error("op::Size is only for inference");
  return current_inference_call;
}

}  // namespace detail

struct DType {
  DLDataType dlpack;

  template <class T>
    requires std::is_arithmetic_v<T>
  static constexpr DType of() {
    uint8_t code = std::is_signed_v<T> ? kDLInt : kDLUInt;
    if (std::is_floating_point_v<T>) code = kDLFloat;
    if (std::is_same_v<T, bool>) code = kDLBool;
    return {{code, sizeof(T) * 8, 1}};
  }

  [[nodiscard]] constexpr int bytes() const { return dlpack.bits / 8; }
  constexpr bool operator==(const DType& other) const {
    return dlpack.code == other.dlpack.code && dlpack.bits == other.dlpack.bits;
  }
};

inline constexpr DType kBool = DType::of<bool>();
inline constexpr DType kInt8 = DType::of<int8_t>();
inline constexpr DType kUInt8 = DType::of<uint8_t>();
inline constexpr DType kInt32 = DType::of<int32_t>();
inline constexpr DType kInt64 = DType::of<int64_t>();
inline constexpr DType kFloat16{{kDLFloat, 16, 1}};
inline constexpr DType kBFloat16{{kDLBfloat, 16, 1}};
inline constexpr DType kFloat32 = DType::of<float>();
inline constexpr DType kFloat64 = DType::of<double>();

// An extent, which may be unknown until the model runs. So it cannot be compared: state what must
// hold with require_equal and require_at_most.
class Size {
 public:
  Size(int64_t value = 0) : code_(value) {}  // NOLINT(google-explicit-constructor)

  [[nodiscard]] std::optional<int64_t> known() const {
    return code_ > TENSMITH_LAST_SYMBOL ? std::optional(code_) : std::nullopt;
  }
  [[nodiscard]] TensmithSize code() const { return code_; }

  [[nodiscard]] Size combined(TensmithSizeOperation operation, Size other) const {
    const TensmithOpCall* call = detail::get_inference_call();
    Size result;
    detail::check(call->host->combine(call, operation, code_, other.code_, &result.code_));
    return result;
  }

 private:
  TensmithSize code_;
};

inline Size operator+(Size a, Size b) { return a.combined(kTensmithSizeAdd, b); }
inline Size operator-(Size a, Size b) { return a.combined(kTensmithSizeSubtract, b); }
inline Size operator*(Size a, Size b) { return a.combined(kTensmithSizeMultiply, b); }
// Rounds down. The divisor must be positive.
inline Size operator/(Size a, Size b) { return a.combined(kTensmithSizeFloorDivide, b); }
inline Size operator%(Size a, Size b) { return a - a / b * b; }
inline Size min(Size a, Size b) { return a.combined(kTensmithSizeMin, b); }
inline Size max(Size a, Size b) { return a.combined(kTensmithSizeMax, b); }

// Checked immediately for constant sizes, and otherwise when the model is called.
inline void require_equal(Size a, Size b, const char* message) {
  const TensmithOpCall* call = detail::get_inference_call();
  detail::check(call->host->require(call, kTensmithSizeEqual, a.code(), b.code(), message));
}
inline void require_at_most(Size a, Size b, const char* message) {
  const TensmithOpCall* call = detail::get_inference_call();
  detail::check(call->host->require(call, kTensmithSizeAtMost, a.code(), b.code(), message));
}

// For static properties: ranks, element types and attributes.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

namespace detail {

inline int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw std::invalid_argument("a tensor of rank " + std::to_string(rank) + " has no axis " +
                                std::to_string(axis));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace detail

using Shape = std::vector<Size>;

struct Type {
  DType dtype;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  // Negative axes count from the end.
  [[nodiscard]] Size extent(int64_t axis) const {
    return shape[detail::normalize_axis(axis, rank())];
  }
};

// Requires the element type, the rank and every extent of `expected`.
inline void require_type(const Type& actual, const Type& expected, const char* message) {
  if (actual.dtype != expected.dtype) throw TypeError(message);
  require(actual.rank() == expected.rank(), message);
  for (int axis = 0; axis < actual.rank(); ++axis)
    require_equal(actual.shape[axis], expected.shape[axis], message);
}

}  // namespace tensmith::op
