#pragma once

#include <tensmith/ffi/closure.h>

namespace tensmith::ffi {

struct FunctionOptions {
  // Python holds the GIL while such a function runs, which reduces call overhead. The function must
  // be short-running, and must never wait for a thread that may call into Python.
  bool brief = false;
  const char* name = nullptr;
  const char* doc = nullptr;
};

// A reference-counted function, written in any language.
//
//   Function add([](int a, int b) { return a + b; }, {.brief = true});
//   Function count([](std::span<const AnyView> arguments) -> Any { return arguments.size(); });
//   int three = add(1, 2).as<int>();
class Function : public Object {
 public:
  using Object::Object;

  template <class F>
    requires(!std::derived_from<F, Object> && !std::same_as<F, Adopt>)
  explicit Function(F callable, const FunctionOptions& options = {},
                    const TensmithFrame& location = here()) {
    using Closure = detail::Closure<F>;
    const std::string signature = Closure::signature();
    auto* closure = new Closure{std::move(callable)};
    const TensmithFunctionInfo info{&Closure::call,
                                    closure,
                                    signature.c_str(),
                                    options.doc,
                                    {location.file, options.name, location.line}};
    Object::operator=(Object(checked(tensmith_ffi_function_create(
        &info, options.brief ? kTensmithBrief : 0,
        [](void* context) { delete static_cast<Closure*>(context); }))));
    closure->info = &body<TensmithFunction>().info;
  }

  template <class... Arguments>
  Any operator()(Arguments&&... arguments) const {
    // The temporaries from `pack_argument` live until the call returns.
    return call(
        std::initializer_list<AnyView>{static_cast<const AnyView&>(pack_argument(arguments))...});
  }

  Any call(std::span<const AnyView> arguments) const {
    if (!*this) detail::fail("ValueError", "an empty Function was called");
    TensmithValue result{};
    check(tensmith_ffi_call(handle(), detail::as_values(arguments.data()),
                            static_cast<int32_t>(arguments.size()), &result));
    return Any::adopt(result);
  }

  [[nodiscard]] std::string_view name() const { return info().origin.function; }
  [[nodiscard]] std::string_view signature() const { return info().signature; }
  [[nodiscard]] bool is_brief() const { return (handle()->flags & kTensmithBrief) != 0; }

  static std::string type_name() { return "Function"; }
  static Function from_value(const TensmithValue& value) {
    return Function(detail::retain_object(value, kTensmithFunction, "Function"));
  }

 private:
  [[nodiscard]] const TensmithFunctionInfo& info() const { return body<TensmithFunction>().info; }

  template <class T>
  static auto pack_argument(T& argument) {
    return std::conditional_t<Viewable<T&>, AnyView, Any>(argument);
  }
};

// std::function and similar types, without including them.
template <template <class> class Wrapper, class R, class... P>
struct Convert<Wrapper<R(P...)>> {
  static std::string name() { return Function::type_name(); }
  static Wrapper<R(P...)> from(const TensmithValue& value) {
    return [function = Function::from_value(value)](P... arguments) -> R {
      const Any result = function(arguments...);
      if constexpr (!std::is_void_v<R>) return result.as<R>();
    };
  }
  static TensmithValue own(const Wrapper<R(P...)>& x) { return Any(Function(x)).release(); }
};

// Throws ValueError if the name is already registered, unless `replace` is set.
inline void register_function(std::string_view name, const Function& function,
                              bool replace = false) {
  check(tensmith_ffi_register(detail::to_text(name), function.handle(), replace));
}

// These throw ValueError if `name` is not registered.
inline void unregister_function(std::string_view name) {
  check(tensmith_ffi_unregister(detail::to_text(name)));
}
inline Function get_function(std::string_view name) {
  return Function(checked(tensmith_ffi_get_function(detail::to_text(name))));
}

}  // namespace tensmith::ffi
