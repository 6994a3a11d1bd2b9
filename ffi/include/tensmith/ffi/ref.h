// Reference-counted instances of user-defined classes.
#pragma once

#include <tensmith/ffi/convert.h>

namespace tensmith::ffi {
namespace detail {

// __PRETTY_FUNCTION__ has the form "... [with T = space::Name<int>; ...]" or "[T = ...]".
template <class T>
const char* get_pretty_function() {
  return __PRETTY_FUNCTION__;
}

inline std::string parse_unqualified_name(std::string_view pretty_function) {
  const size_t start = pretty_function.find("T = ") + 4;
  const std::string_view name =
      pretty_function.substr(start, pretty_function.find_first_of("<;]", start) - start);
  return std::string(name.substr(name.rfind(':') + 1));
}

// Hidden, so that same-named classes in two libraries have distinct records.
template <class T>
[[gnu::visibility("hidden")]] TensmithClass& get_class_record() {
  static const auto* const name = new std::string(parse_unqualified_name(get_pretty_function<T>()));
  static TensmithClass record{{1, kTensmithClass, 0, nullptr}, name->c_str(), nullptr};
  return record;
}

template <class T>
struct Instance : TensmithInstance {
  template <class... Arguments>
  explicit Instance(std::in_place_t, Arguments&&... arguments)
      : TensmithInstance{{1, kTensmithInstance, 0, &destroy}, &get_class_record<T>()},
        data(make(std::forward<Arguments>(arguments)...)) {}

  static Instance* from_object(TensmithObject* object) {
    return static_cast<Instance*>(reinterpret_cast<TensmithInstance*>(object));
  }

  static T& get_data(const TensmithValue& value) {
    if (value.type != kTensmithInstance ||
        reinterpret_cast<const TensmithInstance*>(value.object)->type != &get_class_record<T>()) {
      throw_type_mismatch(get_class_record<T>().name, value);
    }
    return from_object(value.object)->data;
  }

  T data;

 private:
  template <class... Arguments>
  static T make(Arguments&&... arguments) {
    if constexpr (std::is_constructible_v<T, Arguments...>) {
      return T(std::forward<Arguments>(arguments)...);
    } else {
      return T{std::forward<Arguments>(arguments)...};
    }
  }

  static void destroy(TensmithObject* object) { delete from_object(object); }
};

}  // namespace detail

// A reference-counted pointer to any T. Class<T> exposes its members to Python.
template <class T>
class Ref : public Object {
 public:
  using Object::Object;

  T& operator*() const { return detail::Instance<T>::from_object(handle())->data; }
  T* operator->() const { return &**this; }

  static std::string type_name() { return detail::get_class_record<T>().name; }
  static Ref from_value(const TensmithValue& value) {
    detail::Instance<T>::get_data(value);
    return Ref(Adopt{tensmith_ffi_retain(value.object)});
  }
};

template <class T, class... Arguments>
Ref<T> make_ref(Arguments&&... arguments) {
  auto* instance = new detail::Instance<T>(std::in_place, std::forward<Arguments>(arguments)...);
  return Ref<T>(Adopt{&instance->header});
}

}  // namespace tensmith::ffi
