// Packed functions: typed C++ that other languages call through one C signature.
//
//   int64_t add_ints(int64_t a, int64_t b) { return a + b; }
//   TENSMITH_EXPORT(add, add_ints);
//
//   >>> tensmith.ffi.load_module("kernels.so").add(1, 2)
#pragma once

#include <tensmith/ffi/c_api.h>

#ifdef __cplusplus
#include <tensmith/ffi/any.h>
#include <tensmith/ffi/class.h>
#include <tensmith/ffi/containers.h>
#include <tensmith/ffi/dlpack.h>
#include <tensmith/ffi/error.h>
#include <tensmith/ffi/export.h>
#include <tensmith/ffi/function.h>
#include <tensmith/ffi/module.h>
#include <tensmith/ffi/ref.h>
#include <tensmith/ffi/tensor.h>
#endif
