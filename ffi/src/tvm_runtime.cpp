#include "tvm_runtime.h"

#include <dlfcn.h>

#include <atomic>
#include <memory>

#include "allocation.h"

namespace tensmith::ffi::tvm {
namespace {

constexpr const char* kLibrary = "libtvm_ffi.so";

std::atomic<const Runtime*> resolved;

bool resolve_symbols(Runtime& api) {
  // If it is not loaded, the host may have linked it statically.
  void* library = dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) library = RTLD_DEFAULT;
  const auto bind_symbol = [&]<class Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    return function != nullptr;
  };
  return bind_symbol(api.retain, "TVMFFIObjectIncRef") &&
         bind_symbol(api.release, "TVMFFIObjectDecRef") &&
         bind_symbol(api.raise, "TVMFFIErrorSetRaisedFromCStr") &&
         bind_symbol(api.take_error, "TVMFFIErrorMoveFromRaised") &&
         bind_symbol(api.make_string, "TVMFFIStringFromByteArray") &&
         bind_symbol(api.make_bytes, "TVMFFIBytesFromByteArray") &&
         bind_symbol(api.make_tensor, "TVMFFITensorFromDLPackVersioned") &&
         bind_symbol(api.make_function, "TVMFFIFunctionCreate") &&
         bind_symbol(api.get_function, "TVMFFIFunctionGetGlobal") &&
         bind_symbol(api.call, "TVMFFIFunctionCall") &&
         bind_symbol(api.get_stream, "TVMFFIEnvGetStream") &&
         bind_symbol(api.set_stream, "TVMFFIEnvSetStream");
}

}  // namespace

const Runtime* find_runtime() {
  const Runtime* cached = resolved.load(std::memory_order_acquire);
  if (cached != nullptr) return cached;
  std::unique_ptr<Runtime> result(new (std::nothrow) Runtime);
  if (result == nullptr || !resolve_symbols(*result)) return nullptr;
  return resolved.compare_exchange_strong(cached, result.get()) ? result.release() : cached;
}

const Runtime& get_runtime() {
  const Runtime* result = find_runtime();
  if (result == nullptr) fail("ImportError", std::string(kLibrary) + " is not loaded");
  return *result;
}

bool load_runtime() {
  // Global, because a kernel library need not name the runtime among its dependencies.
  dlopen(kLibrary, RTLD_LAZY | RTLD_GLOBAL);
  return find_runtime() != nullptr;
}

}  // namespace tensmith::ffi::tvm
