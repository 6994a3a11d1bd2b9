// Fuzzes the parser of `tensmith inspect`: any input must be parsed or rejected with an OSError.
#include <dlfcn.h>
#include <tensmith/ffi.h>
#include <tensmith/runtime.h>

namespace {

const char* get_runtime_path() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&tensmith::Model::default_threads), &info);
  return info.dli_fname;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(uint8_t* data, size_t size) {
  namespace ffi = tensmith::ffi;
  static const ffi::Function inspect =
      ffi::Module::load(get_runtime_path()).exports().at("inspect_model").as<ffi::Function>();
  auto extent = static_cast<int64_t>(size);
  const DLTensor bytes{data, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &extent, nullptr, 0};
  try {
    inspect(ffi::Tensor::wrap(bytes, 0));
  } catch (const ffi::Error& error) {
    if (error.kind() != "OSError") throw;
  }
  return 0;
}
