// Values whose type is known only at run time.
#pragma once

#include <tensmith/ffi/convert.h>

namespace tensmith::ffi {

class AnyView;

namespace detail {

template <class T>
concept NotAny = !std::derived_from<std::decay_t<T>, AnyView>;

inline TensmithValue own_value(const TensmithValue& value) {
  if (value.type < kTensmithTensorView) return value;
  TensmithValue owned = value;
  if (value.type >= kTensmithFirstObject) {
    tensmith_ffi_retain(value.object);
  } else {
    check(tensmith_ffi_own(&value, &owned));
  }
  return owned;
}

}  // namespace detail

// A non-owning value, like std::string_view. It is None by default.
class AnyView {
 public:
  AnyView() = default;
  explicit AnyView(const TensmithValue& value) : value_(value) {}
  template <class T>
    requires detail::NotAny<T> && Viewable<T>
  AnyView(T&& x)  // NOLINT(bugprone-forwarding-reference-overload): NotAny excludes copies.
      : value_(Convert<std::decay_t<T>>::view(x)) {}

  // Throws TypeError if the value is of another type, and OverflowError if it is out of range.
  template <class T>
  [[nodiscard]] T as() const {
    return Convert<T>::from(value_);
  }

  [[nodiscard]] bool is_none() const { return value_.type == kTensmithNone; }
  [[nodiscard]] bool is_string() const { return detail::is_string(value_); }
  [[nodiscard]] bool is_bytes() const { return detail::is_bytes(value_); }
  [[nodiscard]] bool is_tensor() const { return tensmith_ffi_tensor(&value_) != nullptr; }
  [[nodiscard]] int32_t type() const { return value_.type; }
  [[nodiscard]] const char* type_name() const { return tensmith_ffi_type_name(&value_); }
  [[nodiscard]] const TensmithValue& value() const { return value_; }

 protected:
  TensmithValue value_{};
};

// A value that owns what it refers to. It cannot hold a DLTensor*, which has no owner to share.
class Any : public AnyView {
 public:
  Any() = default;
  Any(const AnyView& view) : AnyView(detail::own_value(view.value())) {}
  template <class T>
    requires detail::NotAny<T> && Packable<T>
  Any(T&& x)  // NOLINT(bugprone-forwarding-reference-overload): NotAny excludes copies.
      : AnyView(pack(std::forward<T>(x))) {}
  Any(const Any& other) : AnyView(detail::own_value(other.value_)) {}
  Any(Any&& other) noexcept : AnyView(other.release()) {}
  Any& operator=(Any other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Any() { tensmith_ffi_release_value(&value_); }

  static Any adopt(const TensmithValue& owned) {
    Any any;
    any.value_ = owned;
    return any;
  }
  [[nodiscard]] TensmithValue release() noexcept { return std::exchange(value_, {}); }

 private:
  template <class T>
  static TensmithValue pack(T&& x) {
    if constexpr (std::derived_from<T, Object> && !std::is_const_v<T>) {
      return detail::make_object_value(x.release());
    } else if constexpr (Ownable<T>) {
      return Convert<std::decay_t<T>>::own(x);
    } else {
      return detail::own_value(Convert<std::decay_t<T>>::view(x));
    }
  }
};

// Arrays of either class are layout-compatible with the C ABI.
static_assert(sizeof(Any) == sizeof(TensmithValue) && std::is_standard_layout_v<Any>);

namespace detail {

inline const TensmithValue* as_values(const AnyView* views) {
  return reinterpret_cast<const TensmithValue*>(views);
}

inline std::span<const AnyView> as_views(const TensmithValue* values, size_t count) {
  return {reinterpret_cast<const AnyView*>(values), count};
}

}  // namespace detail

template <std::derived_from<AnyView> T>
struct Convert<T> {
  static std::string name() { return "Any"; }
  static T from(const TensmithValue& value) { return AnyView(value); }
  static TensmithValue view(const T& x) { return x.value(); }
};

}  // namespace tensmith::ffi
