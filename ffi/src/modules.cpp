// Loads a shared library and collects its exports.
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "allocation.h"
#include "library_file.h"
#include "tvm_bridge.h"

namespace tensmith::ffi {
namespace {

constexpr std::string_view kAnyVersionPrefix = "tensmith_export_v";
constexpr std::string_view kTvmPrefix = "__tvm_ffi_";

using Exports = std::vector<Map::OwnedEntry>;

bool has_symbol_with_prefix(const std::vector<std::string>& symbols, std::string_view prefix) {
  return std::ranges::any_of(symbols, [&](const auto& name) { return name.starts_with(prefix); });
}

std::string get_export_prefix() {
  return std::string(kAnyVersionPrefix) + std::to_string(TENSMITH_FFI_ABI_VERSION) + "_";
}

void check_abi_version(const std::string& path, const LibraryFile& file) {
  const std::string prefix = get_export_prefix();
  for (const std::string_view symbol : file.defined_symbols) {
    if (!symbol.starts_with(kAnyVersionPrefix) || symbol.starts_with(prefix)) continue;
    const std::string_view version = symbol.substr(kAnyVersionPrefix.size());
    fail("OSError", "cannot load " + path + ": it was built for ABI version " +
                        std::string(version.substr(0, version.find('_'))) +
                        ", and this tensmith has version " +
                        std::to_string(TENSMITH_FFI_ABI_VERSION) + "; rebuild it");
  }
}

template <class Wrap>
Exports collect_exports(const std::string& path, const LibraryFile& file, std::string_view prefix,
                        Wrap wrap) {
  void* library = open_library(path, file);
  Exports exports;
  for (const std::string& symbol : file.defined_symbols) {
    if (!symbol.starts_with(prefix)) continue;
    const std::string name = symbol.substr(prefix.size());
    void* address = dlsym(library, symbol.c_str());
    if (address == nullptr) continue;
    if (Object exported = wrap(name, address)) exports.push_back({name, std::move(exported)});
  }
  return exports;
}

Exports load_tensmith_exports(const std::string& path, const LibraryFile& file) {
  return collect_exports(path, file, get_export_prefix(),
                         [](const std::string& /*name*/, void* address) {
                           return Object(checked(reinterpret_cast<TensmithExport>(address)()));
                         });
}

Exports load_tvm_exports(const std::string& path, const LibraryFile& file) {
  if (!tvm::load_runtime()) {
    fail("ImportError", path + " was built for apache-tvm-ffi, and libtvm_ffi.so is not found");
  }
  return collect_exports(path, file, kTvmPrefix, [](const std::string& name, void* address) {
    // Symbols such as __tvm_ffi__library_ctx describe the library, and are not its functions.
    for (const char* special : {"_library_", "_metadata_", "_doc_"}) {
      if (name.starts_with(special)) return Function();
    }
    return tvm::wrap_entry_point(name, address);
  });
}

Exports load_exports(const std::string& path) {
  const LibraryFile file = read_library_file(path);
  check_abi_version(path, file);
  if (has_symbol_with_prefix(file.defined_symbols, kAnyVersionPrefix))
    return load_tensmith_exports(path, file);
  if (has_symbol_with_prefix(file.defined_symbols, kTvmPrefix)) return load_tvm_exports(path, file);
  // A library may export nothing, and register its functions as it loads.
  if (has_symbol_with_prefix(file.imported_symbols, "tensmith_ffi_register"))
    return load_tensmith_exports(path, file);
  fail("OSError", "cannot load " + path + ": it exports no packed functions (see TENSMITH_EXPORT)");
}

void destroy_module(TensmithObject* object) {
  tensmith_ffi_release(reinterpret_cast<TensmithModule*>(object)->exports);
  std::free(object);
}

}  // namespace

TENSMITH_FFI_API TensmithObject* tensmith_ffi_module_load(const char* path) {
  return guard_pointer([&] {
    if (*path == '\0') fail("FileNotFoundError", "cannot load a library from an empty path");
    const std::string absolute = std::filesystem::absolute(path);
    Map exports(load_exports(absolute));
    auto* module =
        allocate_object<TensmithModule>(kTensmithModule, absolute.size() + 1, destroy_module);
    module->path = TrailingStorage(module).copy_string(absolute).data;
    module->exports = exports.release();
    return &module->header;
  });
}

}  // namespace tensmith::ffi
