// Adapts a typed C++ callable to the packed calling convention.
#pragma once

#include <tensmith/ffi/containers.h>
#include <tensmith/ffi/guard.h>
#include <tensmith/ffi/ref.h>

namespace tensmith::ffi::detail {

template <class F>
struct SignatureOf : SignatureOf<decltype(&F::operator())> {};
template <class R, class... P, bool kNoexcept>
struct SignatureOf<R (*)(P...) noexcept(kNoexcept)> {
  using Type = R(P...);
};
template <class R, class C, class... P, bool kNoexcept>
struct SignatureOf<R (C::*)(P...) noexcept(kNoexcept)> : SignatureOf<R (*)(P...)> {};
template <class R, class C, class... P, bool kNoexcept>
struct SignatureOf<R (C::*)(P...) const noexcept(kNoexcept)> : SignatureOf<R (*)(P...)> {};

// A class without a Convert specialization is passed as a reference-counted instance.
template <class T>
concept UserClass = std::is_class_v<std::decay_t<T>> && !Packable<T>;

template <class T>
std::string type_name() {
  if constexpr (std::is_void_v<T>) {
    return "None";
  } else if constexpr (UserClass<T>) {
    return Ref<std::decay_t<T>>::type_name();
  } else {
    return Convert<std::decay_t<T>>::name();
  }
}

inline std::string format_signature(const TensmithFunctionInfo& info) {
  return std::string(info.origin.function) + info.signature;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_argument_count_error(
    const TensmithFunctionInfo& info, size_t expected, size_t count) {
  fail("TypeError", format_signature(info) + ": expected " + std::to_string(expected) +
                        (expected == 1 ? " argument, got " : " arguments, got ") +
                        std::to_string(count));
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_argument_error(
    const TensmithFunctionInfo& info, size_t index, const Error& error) {
  fail(error.kind(),
       format_signature(info) + ": argument " + std::to_string(index + 1) + ": " + error.message());
}

struct TerminatedText {
  operator const char*() const { return text.c_str(); }
  std::string text;
};

template <class P>
concept CString = std::same_as<std::decay_t<P>, const char*>;

// The type that stores the argument for a parameter of type P during the call.
template <class P>
using Unpacked =
    std::conditional_t<UserClass<P>, std::decay_t<P>&,
                       std::conditional_t<CString<P>, TerminatedText, std::decay_t<P>>>;

template <class P>
Unpacked<P> unpack(const TensmithFunctionInfo& info, const TensmithValue* arguments, size_t index) {
  try {
    if constexpr (UserClass<P>) {
      return Instance<std::decay_t<P>>::get_data(arguments[index]);
    } else if constexpr (CString<P>) {
      return {Convert<std::string>::from(arguments[index])};
    } else {
      return Convert<std::decay_t<P>>::from(arguments[index]);
    }
  } catch (const Error& error) {
    throw_argument_error(info, index, error);
  }
}

template <class R>
TensmithValue pack_result(R&& result) {
  if constexpr (UserClass<R>) {
    return make_object_value(make_ref<std::decay_t<R>>(std::forward<R>(result)).release());
  } else {
    return Any(std::forward<R>(result)).release();
  }
}

template <class F, class Signature = typename SignatureOf<F>::Type>
struct Closure;

template <class F, class R, class... P>
struct Closure<F, R(P...)> {
  static constexpr bool kPacked =
      std::is_same_v<void(std::decay_t<P>...), void(std::span<const AnyView>)>;

  static std::string signature() {
    if constexpr (kPacked) {
      return "(...) -> " + type_name<R>();
    } else {
      return "(" + join_names({type_name<P>()...}) + ") -> " + type_name<R>();
    }
  }

  static int call(void* context, const TensmithValue* arguments, int32_t count,
                  TensmithValue* result) {
    auto& self = *static_cast<Closure*>(context);
    return guard(
        [&] {
          if constexpr (kPacked) {
            self.run(result, as_views(arguments, count));
          } else {
            if (count != sizeof...(P)) throw_argument_count_error(*self.info, sizeof...(P), count);
            self.unpack_and_run(result, arguments, std::index_sequence_for<P...>());
          }
        },
        self.info->origin);
  }

  template <size_t... kIndex>
  void unpack_and_run(TensmithValue* result, [[maybe_unused]] const TensmithValue* arguments,
                      std::index_sequence<kIndex...>) {
    // Braces evaluate from left to right, so an error names the first bad argument.
    [[maybe_unused]] std::tuple<Unpacked<P>...> unpacked{unpack<P>(*info, arguments, kIndex)...};
    run(result, static_cast<Unpacked<P>&&>(std::get<kIndex>(unpacked))...);
  }

  template <class... Arguments>
  void run([[maybe_unused]] TensmithValue* result, Arguments&&... arguments) {
    if constexpr (std::is_void_v<R>) {
      callable(std::forward<Arguments>(arguments)...);
    } else {
      *result = pack_result(callable(std::forward<Arguments>(arguments)...));
    }
  }

  F callable;
  const TensmithFunctionInfo* info = nullptr;
};

}  // namespace tensmith::ffi::detail
