// How C++ types map to packed values.
#pragma once

#include <tensmith/ffi/dlpack.h>

#include <concepts>
#include <cstddef>
#include <span>

namespace tensmith::ffi {

// Specialize this to pass a type of your own by value. It has:
//   static std::string name();            the type in Python's notation
//   static T from(const TensmithValue&);  throws Error if the value does not fit
// and at least one of:
//   static TensmithValue view(const T&);  a value that borrows from its argument
//   static TensmithValue own(const T&);   a value that the caller must release
template <class T>
struct Convert {};

template <class T>
concept Viewable = requires(const std::decay_t<T>& x) { Convert<std::decay_t<T>>::view(x); };
template <class T>
concept Ownable = requires(const std::decay_t<T>& x) { Convert<std::decay_t<T>>::own(x); };
template <class T>
concept Packable = Viewable<T> || Ownable<T>;

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_type_mismatch(std::string_view expected,
                                                                       const TensmithValue& value) {
  fail("TypeError",
       "expected " + std::string(expected) + ", got " + tensmith_ffi_type_name(&value));
}

template <class Integer>
[[noreturn, gnu::cold, gnu::noinline]] void throw_overflow(Integer value, DLDataType target) {
  fail("OverflowError", std::to_string(value) + " does not fit " + dtype_name(target));
}

inline TensmithValue make_object_value(TensmithObject* object) {
  if (object == nullptr) return {};
  return {.type = object->type, .extra = 0, .object = object};
}

inline TensmithValue make_pointer_value(int32_t type, uint32_t extra, const void* pointer) {
  return {.type = type, .extra = extra, .pointer = const_cast<void*>(pointer)};
}

inline bool is_string(const TensmithValue& value) {
  return value.type == kTensmithStringView || value.type == kTensmithString;
}

inline bool is_bytes(const TensmithValue& value) {
  return value.type == kTensmithBytesView || value.type == kTensmithBytes;
}

inline std::string_view get_text(const TensmithValue& value) {
  return to_view(tensmith_ffi_text(&value));
}

inline TensmithValue make_text_view(int32_t type, const void* data, size_t size) {
  if (size > UINT32_MAX)
    fail("OverflowError", "a string view must be smaller than 4 GiB; pass an Any");
  return make_pointer_value(type, static_cast<uint32_t>(size), data);
}

// A new reference to the object in `value`, which must have the given type.
inline Adopt retain_object(const TensmithValue& value, int32_t type, std::string_view name) {
  if (value.type != type) throw_type_mismatch(name, value);
  return {tensmith_ffi_retain(value.object)};
}

}  // namespace detail

template <>
struct Convert<std::nullptr_t> {
  static std::string name() { return "None"; }
  static std::nullptr_t from(const TensmithValue& value) {
    if (value.type != kTensmithNone) detail::throw_type_mismatch("None", value);
    return nullptr;
  }
  static TensmithValue view(std::nullptr_t) { return {}; }
};

template <>
struct Convert<bool> {
  static std::string name() { return "bool"; }
  static bool from(const TensmithValue& value) {
    if (value.type != kTensmithBool) detail::throw_type_mismatch("bool", value);
    return value.integer != 0;
  }
  static TensmithValue view(bool x) { return {.type = kTensmithBool, .extra = 0, .integer = x}; }
};

template <std::integral T>
struct Convert<T> {
  static std::string name() { return "int"; }
  static T from(const TensmithValue& value) {
    if (value.type != kTensmithInt && value.type != kTensmithBool)
      detail::throw_type_mismatch("int", value);
    const auto narrowed = static_cast<T>(value.integer);
    if (static_cast<int64_t>(narrowed) != value.integer ||
        (std::is_unsigned_v<T> && value.integer < 0)) {
      detail::throw_overflow(value.integer, dtype_of<T>());
    }
    return narrowed;
  }
  static TensmithValue view(T x) {
    if (std::is_unsigned_v<T> && static_cast<int64_t>(x) < 0) {
      detail::throw_overflow(x, dtype_of<int64_t>());
    }
    return {.type = kTensmithInt, .extra = 0, .integer = static_cast<int64_t>(x)};
  }
};

template <class T>
  requires std::is_enum_v<T>
struct Convert<T> {
  using Number = std::underlying_type_t<T>;
  static std::string name() { return Convert<Number>::name(); }
  static T from(const TensmithValue& value) { return static_cast<T>(Convert<Number>::from(value)); }
  static TensmithValue view(T x) { return Convert<Number>::view(static_cast<Number>(x)); }
};

template <std::floating_point T>
struct Convert<T> {
  static std::string name() { return "float"; }
  static T from(const TensmithValue& value) {
    if (value.type == kTensmithFloat) return static_cast<T>(value.real);
    if (value.type != kTensmithInt && value.type != kTensmithBool)
      detail::throw_type_mismatch("float", value);
    return static_cast<T>(value.integer);
  }
  static TensmithValue view(T x) {
    return {.type = kTensmithFloat, .extra = 0, .real = static_cast<double>(x)};
  }
};

// As a parameter, a view is valid until the function returns.
template <>
struct Convert<std::string_view> {
  static std::string name() { return "str"; }
  static std::string_view from(const TensmithValue& value) {
    if (!detail::is_string(value)) detail::throw_type_mismatch("str", value);
    return detail::get_text(value);
  }
  static TensmithValue view(std::string_view x) {
    return detail::make_text_view(kTensmithStringView, x.data(), x.size());
  }
  static TensmithValue own(std::string_view x) {
    return detail::make_object_value(
        checked(tensmith_ffi_string_create(kTensmithString, x.data(), x.size())).object);
  }
};

template <>
struct Convert<std::string> : Convert<std::string_view> {
  static std::string from(const TensmithValue& value) {
    return std::string(Convert<std::string_view>::from(value));
  }
};

// No `from`, since packed strings may lack a NUL terminator; such a parameter receives a copy.
template <>
struct Convert<const char*> {
  static std::string name() { return "str"; }
  static TensmithValue view(const char* x) {
    return x ? Convert<std::string_view>::view(x) : TensmithValue{};
  }
};

// Bytes without a copy, valid until the function returns.
template <>
struct Convert<std::span<const std::byte>> {
  static std::string name() { return "bytes"; }
  static std::span<const std::byte> from(const TensmithValue& value) {
    if (!detail::is_bytes(value)) detail::throw_type_mismatch("bytes", value);
    return std::as_bytes(std::span(detail::get_text(value)));
  }
  static TensmithValue view(std::span<const std::byte> x) {
    return detail::make_text_view(kTensmithBytesView, x.data(), x.size());
  }
};

template <>
struct Convert<void*> {
  static std::string name() { return "c_void_p"; }
  static void* from(const TensmithValue& value) {
    if (value.type == kTensmithNone) return nullptr;
    if (value.type != kTensmithPointer) detail::throw_type_mismatch("c_void_p", value);
    return value.pointer;
  }
  static TensmithValue view(void* x) { return detail::make_pointer_value(kTensmithPointer, 0, x); }
};

template <>
struct Convert<DLDataType> {
  static std::string name() { return "DType"; }
  static DLDataType from(const TensmithValue& value) {
    if (detail::is_string(value)) return dtype_from_name(detail::get_text(value));
    if (value.type != kTensmithDType) detail::throw_type_mismatch("DType", value);
    return value.dtype;
  }
  static TensmithValue view(DLDataType x) {
    return {.type = kTensmithDType, .extra = 0, .dtype = x};
  }
};

template <>
struct Convert<DLDevice> {
  static std::string name() { return "Device"; }
  static DLDevice from(const TensmithValue& value) {
    if (detail::is_string(value)) return device_from_name(detail::get_text(value));
    if (value.type != kTensmithDevice) detail::throw_type_mismatch("Device", value);
    return value.device;
  }
  static TensmithValue view(DLDevice x) {
    return {.type = kTensmithDevice, .extra = 0, .device = x};
  }
};

template <>
struct Convert<const DLTensor*> {
  static std::string name() { return "Tensor"; }
  static const DLTensor* from(const TensmithValue& value) {
    const DLTensor* tensor = tensmith_ffi_tensor(&value);
    if (tensor == nullptr) detail::throw_type_mismatch("Tensor", value);
    return tensor;
  }
  static TensmithValue view(const DLTensor* x, uint32_t flags = kTensmithReadOnly) {
    return x ? detail::make_pointer_value(kTensmithTensorView, flags, x) : TensmithValue{};
  }
};

template <>
struct Convert<DLTensor> {
  static std::string name() { return "Tensor"; }
  static DLTensor from(const TensmithValue& value) {
    return *Convert<const DLTensor*>::from(value);
  }
  static TensmithValue view(const DLTensor& x) { return Convert<const DLTensor*>::view(&x); }
};

// Without const, the parameter is one that the function may write to.
template <>
struct Convert<DLTensor*> {
  static std::string name() { return "Tensor"; }
  static DLTensor* from(const TensmithValue& value) {
    const DLTensor* tensor = Convert<const DLTensor*>::from(value);
    if (tensmith_ffi_is_read_only(&value)) {
      detail::fail("ValueError",
                   "the tensor is read-only, and the function may write to it (a parameter that is "
                   "only read should be a const DLTensor*)");
    }
    return const_cast<DLTensor*>(tensor);
  }
  static TensmithValue view(DLTensor* x) { return Convert<const DLTensor*>::view(x, 0); }
};

template <std::derived_from<Object> T>
struct Convert<T> {
  static std::string name() { return T::type_name(); }
  static T from(const TensmithValue& value) { return T::from_value(value); }
  static TensmithValue view(const T& x) { return detail::make_object_value(x.handle()); }
};

}  // namespace tensmith::ffi
