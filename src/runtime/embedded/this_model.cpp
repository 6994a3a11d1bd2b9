#include "runtime/embedded/this_model.h"

#include "runtime/core/checksums.h"

namespace {

tensmith::runtime::Atomic<bool> is_verified;

}  // namespace

TensmithSession* TensmithSession::open(int threads, tensmith::runtime::Error& error) {
  threads = tensmith::runtime::ThreadPool::resolve_thread_count(threads, error);
  auto* handle = threads > 0 ? new TensmithSession(threads) : nullptr;
  if (handle == nullptr) return nullptr;
  tensmith::runtime::Error reason;
  const bool verify = !is_verified.load() && tensmith::runtime::are_checksums_enabled();
  if (handle->loaded_model.initialize(tensmith_this_model, verify, reason)) {
    if (verify) is_verified.store(true);
    return handle;
  }
  error.raise(reason.kind()) << "cannot run the model \"" << tensmith_this_model.name
                             << "\": " << reason.message();
  delete handle;
  return nullptr;
}

// Referenced by the vtables of abstract classes, and normally defined by the C++ runtime library.
extern "C" void __cxa_pure_virtual() { __builtin_trap(); }  // NOLINT(bugprone-reserved-identifier)
