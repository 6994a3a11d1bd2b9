#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>

namespace ffi = tvm::ffi;

TVM_FFI_DLL_EXPORT_TYPED_FUNC(do_nothing, [] {});
TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_ints,
                              ([](int64_t a, int64_t b, int64_t c) { return a + b + c; }));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(sum_ranks,
                              ([](ffi::TensorView a, ffi::TensorView b, ffi::TensorView c) {
                                return a.ndim() + b.ndim() + c.ndim();
                              }));
TVM_FFI_DLL_EXPORT_TYPED_FUNC(get_length, [](const ffi::String& text) {
  return static_cast<int64_t>(text.size());
});
TVM_FFI_DLL_EXPORT_TYPED_FUNC(invoke_callback, ([](const ffi::Function& f, int64_t x) {
                                return f(x).cast<int64_t>();
                              }));
