// Function objects and the registry.
#include <pthread.h>
#include <tensmith/ffi/function.h>

#include <map>
#include <mutex>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

using detail::to_view;

struct OwningFunction {
  TensmithFunction function;
  void (*release)(void*);
};

void destroy_function(TensmithObject* object) {
  const auto* owning = reinterpret_cast<const OwningFunction*>(object);
  if (owning->release != nullptr) owning->release(owning->function.info.context);
  std::free(object);
}

// A function is never destroyed under the lock, as its destructor may wait for the GIL.
struct Registry {
  std::mutex mutex;
  std::map<std::string, Function, std::less<>> functions;

  auto find_or_throw(std::string_view name) {
    const auto it = functions.find(name);
    if (it == functions.end()) {
      fail("ValueError", "no function is registered as '" + std::string(name) + "'");
    }
    return it;
  }
};

// Never destroyed: at exit, the runtimes that own its functions may have shut down.
Registry& get_registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { get_registry().mutex.unlock(); };
    pthread_atfork([] { get_registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

}  // namespace

TENSMITH_FFI_API TensmithObject* tensmith_ffi_function_create(const TensmithFunctionInfo* info,
                                                              uint32_t flags,
                                                              void (*release)(void*)) {
  return guard_pointer([&] {
    PendingRelease on_failure(info->context, release);
    if (info->call == nullptr) fail("ValueError", "TensmithFunctionInfo::call must not be null");
    const std::string_view signature = value_or(info->signature, "(...) -> Any");
    const std::string_view doc = value_or(info->doc, "");
    const std::string_view name = value_or(info->origin.function, "<function>");
    const std::string_view file = value_or(info->origin.file, "");
    auto* owning = allocate_object<OwningFunction>(
        kTensmithFunction, signature.size() + doc.size() + name.size() + file.size() + 4,
        destroy_function);
    on_failure.cancel();
    TrailingStorage tail(owning);
    owning->release = release;
    owning->function.header.flags = flags;
    owning->function.info = {info->call,
                             info->context,
                             tail.copy_string(signature).data,
                             tail.copy_string(doc).data,
                             {file.empty() ? nullptr : tail.copy_string(file).data,
                              tail.copy_string(name).data, info->origin.line}};
    return &owning->function.header;
  });
}

TENSMITH_FFI_API int tensmith_ffi_register(TensmithText name, TensmithObject* function,
                                           int replace) {
  return guard([&] {
    Function displaced = Function::from_value(detail::make_object_value(function));
    const std::lock_guard lock(get_registry().mutex);
    const auto [entry, is_new] = get_registry().functions.try_emplace(std::string(to_view(name)));
    if (!is_new && replace == 0) {
      fail("ValueError", "a function is already registered as '" + entry->first + "'");
    }
    std::swap(entry->second, displaced);
  });
}

TENSMITH_FFI_API int tensmith_ffi_unregister(TensmithText name) {
  return guard([&] {
    decltype(Registry::functions)::node_type removed;
    const std::lock_guard lock(get_registry().mutex);
    removed = get_registry().functions.extract(get_registry().find_or_throw(to_view(name)));
  });
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_get_function(TensmithText name) {
  return guard_pointer([&] {
    const std::lock_guard lock(get_registry().mutex);
    return tensmith_ffi_retain(get_registry().find_or_throw(to_view(name))->second.handle());
  });
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_registered_names() {
  return guard_pointer([] {
    std::vector<AnyView> names;
    const std::lock_guard lock(get_registry().mutex);
    names.reserve(get_registry().functions.size());
    for (const auto& entry : get_registry().functions) names.emplace_back(entry.first);
    return Array(names).release();
  });
}

}  // namespace tensmith::ffi
