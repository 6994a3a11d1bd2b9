#pragma once

#include <tensmith/ffi/function.h>

namespace tensmith::ffi {

// Exposes the members of a C++ class to Python, under the class's name.
//
//   TENSMITH_EXPORT(Counter, Class<Counter>()
//                                .constructor<int64_t>()
//                                .field("count", &Counter::count)
//                                .method("add", &Counter::add));
//
// Functions may then take a Counter&, a const Counter& or a Ref<Counter>, and return a Counter or
// a Ref<Counter>.
template <class T>
class Class {
 public:
  template <class... P>
  Class& constructor(const FunctionOptions& options = {}, const TensmithFrame& location = here()) {
    return method(
        // NOLINTNEXTLINE(performance-unnecessary-value-param): the user chose these types.
        "__init__", [](P... arguments) { return make_ref<T>(std::forward<P>(arguments)...); },
        options, location);
  }

  // `callable` is a member function, or anything callable whose first parameter is the instance.
  template <class F>
  Class& method(const char* name, F callable, const FunctionOptions& options = {},
                const TensmithFrame& location = here()) {
    members_.push_back({name, make_function(name, callable, options, location)});
    return *this;
  }

  // A const field is read-only.
  template <class Field, class Base>
  Class& field(const char* name, Field Base::* member, const TensmithFrame& location = here()) {
    if constexpr (std::is_const_v<Field>) {
      return read_only_field(name, member, location);
    } else {
      const auto set = [member](T& self, Field value) { self.*member = std::move(value); };
      members_.push_back({name, Array{make_getter(name, member, location),
                                      make_function(name, set, kBrief, location)}});
      return *this;
    }
  }

  template <class Field, class Base>
  Class& read_only_field(const char* name, Field Base::* member,
                         const TensmithFrame& location = here()) {
    members_.push_back({name, Array{make_getter(name, member, location)}});
    return *this;
  }

  // Registers the members for all instances of T. TENSMITH_EXPORT calls it; a class that is not
  // exported needs it called once, before an instance leaves C++.
  Object define() const {
    TensmithClass& record = detail::get_class_record<T>();
    tensmith_ffi_release(std::exchange(record.members, Map(members_).release()));
    return Object(Adopt{tensmith_ffi_retain(&record.header)});
  }

 private:
  static constexpr FunctionOptions kBrief{true, nullptr, nullptr};

  template <class Field, class Base>
  static Function make_getter(const char* name, Field Base::* member,
                              const TensmithFrame& location) {
    return make_function(
        name, [member](const T& self) -> const Field& { return self.*member; }, kBrief, location);
  }

  template <class F, class R, class... P>
  static auto bind_member_function(F member, R (* /*signature*/)(P...)) {
    return [member](T& self, P... arguments) -> R {
      return (self.*member)(std::forward<P>(arguments)...);
    };
  }

  template <class F>
  static Function make_function(const char* name, F callable, FunctionOptions options,
                                const TensmithFrame& location) {
    const std::string qualified = Ref<T>::type_name() + "." + name;
    options.name = qualified.c_str();
    if constexpr (std::is_member_function_pointer_v<F>) {
      typename detail::SignatureOf<F>::Type* signature = nullptr;
      return Function(bind_member_function(callable, signature), options, location);
    } else {
      return Function(std::move(callable), options, location);
    }
  }

  std::vector<Map::OwnedEntry> members_;
};

}  // namespace tensmith::ffi
