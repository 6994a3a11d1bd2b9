// Kernel language objects cross the FFI as opaque, reference-counted handles.
#pragma once

#include <tensmith/ffi.h>

#include "frontends/kernel_dsl/lowering.h"

namespace tensmith::kernel {

using DefinitionPtr = std::shared_ptr<const KernelDefinition>;

template <typename T>
struct Handle {
  T object;
};

template <typename T>
struct ConvertHandle {
  static std::string name() { return "Handle"; }
  static T from(const TensmithValue& value) {
    return ffi::Ref<Handle<T>>::from_value(value)->object;
  }
  static TensmithValue own(const T& x) { return ffi::Any(ffi::make_ref<Handle<T>>(x)).release(); }
};

}  // namespace tensmith::kernel

namespace tensmith::ffi {

template <>
struct Convert<kernel::Axis> : kernel::ConvertHandle<kernel::Axis> {};
template <>
struct Convert<kernel::TensorPtr> : kernel::ConvertHandle<kernel::TensorPtr> {};
template <>
struct Convert<kernel::DefinitionPtr> : kernel::ConvertHandle<kernel::DefinitionPtr> {};
template <>
struct Convert<std::shared_ptr<kernel::Schedule>>
    : kernel::ConvertHandle<std::shared_ptr<kernel::Schedule>> {};

// A Python scalar converts implicitly to an expression.
template <>
struct Convert<kernel::Expr> : kernel::ConvertHandle<kernel::Expr> {
  static kernel::Expr from(const TensmithValue& value) {
    switch (value.type) {
      case kTensmithBool:
        return kernel::make_literal(ir::Scalar::from_integer(ir::kBool, value.integer));
      case kTensmithInt: return kernel::make_index_expr(value.integer);
      case kTensmithFloat:
        return kernel::make_literal(ir::Scalar::from_double(ir::kFloat64, value.real));
      default: return ConvertHandle::from(value);
    }
  }
};

}  // namespace tensmith::ffi
