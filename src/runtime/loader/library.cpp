#include "runtime/loader/library.h"

#include <dlfcn.h>
#include <tensmith/ffi/error.h>

#include <algorithm>

#include "library_file.h"
#include "runtime/loader/library_checksums.h"

namespace tensmith::runtime {

std::shared_ptr<const TensmithModel> open_model_library(const std::string& path, bool verify) {
  const ffi::LibraryFile file = ffi::read_library_file(path);
  if (std::ranges::count(file.defined_symbols, TENSMITH_MODEL_SYMBOL) == 0) {
    throw ffi::LoadError("OSError", path,
                         "it is not a compiled tensmith model; make one with `tvmc compile`");
  }
  try {
    if (verify) verify_library_file(path);
  } catch (const ffi::Error& reason) {
    throw ffi::LoadError(reason.kind(), path, reason.message());
  }
  const std::shared_ptr<void> library(ffi::open_unloadable_library(path, file), dlclose);
  return {library, static_cast<const TensmithModel*>(dlsym(library.get(), TENSMITH_MODEL_SYMBOL))};
}

}  // namespace tensmith::runtime
