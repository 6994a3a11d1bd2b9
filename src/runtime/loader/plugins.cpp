#include "runtime/loader/plugins.h"

#include <dlfcn.h>
#include <tensmith/ffi.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <sstream>

#include "library_file.h"

namespace tensmith::runtime {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> get_search_directories(const std::string& kind) {
  std::vector<fs::path> directories;
  const char* search_path =
      std::getenv(kind == "device" ? "TENSMITH_DEVICE_PATH" : "TENSMITH_BACKEND_PATH");
  std::istringstream list(search_path != nullptr ? search_path : "");
  for (std::string directory; std::getline(list, directory, ':');) {
    if (!directory.empty()) directories.emplace_back(directory);
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&get_search_directories), &self);
  directories.push_back(fs::path(self.dli_fname).parent_path());
  return directories;
}

// Never destroyed, since it may belong to an interpreter that has already shut down.
std::atomic<const ffi::Function*> current_locator{nullptr};

}  // namespace

bool is_plugin_name(std::string_view name) {
  auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
  });
}

std::map<std::string, std::string> scan_plugin_directories(const std::string& kind) {
  const std::string prefix = "libtensmith_" + kind + "_";
  std::map<std::string, std::string> paths;
  for (const fs::path& directory : get_search_directories(kind)) {
    std::error_code error_code;
    for (const fs::path& path : fs::directory_iterator(directory, error_code)) {
      const std::string stem = path.stem();
      if (path.extension() == ".so" && stem.starts_with(prefix) &&
          is_plugin_name(stem.substr(prefix.size()))) {
        paths.try_emplace(stem.substr(prefix.size()), path);
      }
    }
  }
  return paths;
}

std::optional<std::string> locate_plugin(const std::string& kind, const std::string& name) {
  const auto scanned = scan_plugin_directories(kind);
  if (scanned.contains(name)) return scanned.at(name);
  const ffi::Function* locator = current_locator;
  const ffi::Any path = locator != nullptr ? (*locator)(kind, name) : ffi::Any();
  if (path.is_none()) return std::nullopt;
  return std::string(path.as<ffi::Bytes>().view());
}

void set_plugin_locator(const ffi::Function& locator) {
  current_locator = new ffi::Function(locator);
}

const void* open_plugin(const std::string& kind, const std::string& path, int64_t version) {
  auto make_load_error = [&](const std::string& reason) {
    return ffi::Error("OSError", "cannot load " + path + ": " + reason, {});
  };
  const std::string symbol = "tensmith_" + kind;
  const ffi::LibraryFile file = ffi::read_library_file(path);
  if (std::ranges::count(file.defined_symbols, symbol) == 0)
    throw make_load_error("it does not export " + symbol);
  // Both tables begin with their size and their version.
  const auto* header =
      static_cast<const int64_t*>(dlsym(ffi::open_library(path, file), symbol.c_str()));
  if (header[1] != version) {
    throw make_load_error("it has version " + std::to_string(header[1]) +
                          " of the interface, and this tensmith has version " +
                          std::to_string(version));
  }
  return header;
}

}  // namespace tensmith::runtime
