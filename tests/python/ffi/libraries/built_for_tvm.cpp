// A kernel library that depends only on apache-tvm-ffi.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

namespace ffi = tvm::ffi;

namespace {

void add_one(ffi::TensorView x, ffi::TensorView y) {
  if (x.size(0) != y.size(0)) TVM_FFI_THROW(ValueError) << "the sizes differ";
  for (int64_t i = 0; i < x.size(0); ++i) {
    static_cast<float*>(y.data_ptr())[i * y.stride(0)] =
        static_cast<float*>(x.data_ptr())[i * x.stride(0)] + 1;
  }
}

ffi::Any echo(ffi::Any value) { return value; }
ffi::Any call(const ffi::Function& f, const ffi::Any& x) { return f(x); }
ffi::Tensor echo_tensor(ffi::Tensor x) { return x; }
void* get_stream(ffi::TensorView x) {
  return TVMFFIEnvGetStream(x.device().device_type, x.device().device_id);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_one, add_one);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(echo, echo);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(call, call);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(echo_tensor, echo_tensor);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(get_stream, get_stream);
