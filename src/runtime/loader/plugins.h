// Finds and opens the libraries of devices and backends. `kind` is "device" or "backend".
#pragma once

#include <tensmith/ffi/function.h>

#include <map>
#include <optional>
#include <string>

namespace tensmith::runtime {

bool is_plugin_name(std::string_view name);

// Maps plugin names to library paths, searching TENSMITH_DEVICE_PATH or TENSMITH_BACKEND_PATH and
// then the runtime's directory. The first match wins.
std::map<std::string, std::string> scan_plugin_directories(const std::string& kind);
// Searches those directories, and then queries the locator.
std::optional<std::string> locate_plugin(const std::string& kind, const std::string& name);
// `locator(kind, name)` returns a path as bytes, or None. Python's locator searches entry points.
void set_plugin_locator(const ffi::Function& locator);

// Returns the library's exported table after checking its `version`. The library stays loaded.
const void* open_plugin(const std::string& kind, const std::string& path, int64_t version);

}  // namespace tensmith::runtime
