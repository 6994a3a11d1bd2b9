#pragma once

#include <tensmith/ffi/function.h>

namespace tensmith::ffi {

// The exports of a shared library.
class Module : public Object {
 public:
  using Object::Object;

  static Module load(const std::string& path) {
    if (path.find('\0') != std::string::npos)
      detail::fail("ValueError", "the path contains a NUL byte");
    return Module(checked(tensmith_ffi_module_load(path.c_str())));
  }

  [[nodiscard]] std::string path() const { return body<TensmithModule>().path; }
  [[nodiscard]] Map exports() const {
    return Map(Adopt{tensmith_ffi_retain(body<TensmithModule>().exports)});
  }

  // Throws AttributeError if the library exports no such name.
  [[nodiscard]] Function function(std::string_view name) const {
    if (const auto found = exports().find(name)) return found->as<Function>();
    detail::fail("AttributeError", path() + " exports no '" + std::string(name) + "'");
  }

  static std::string type_name() { return "Module"; }
  static Module from_value(const TensmithValue& value) {
    return Module(detail::retain_object(value, kTensmithModule, "Module"));
  }
};

}  // namespace tensmith::ffi
