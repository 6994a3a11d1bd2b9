// The registry of device tables: CUDA, OpenCL and plugins. Plugins are loaded on first lookup.
#pragma once

#include <tensmith/device.h>

#include <map>
#include <string>

namespace tensmith::runtime {

// The table is zero-extended to the host's size, with defaults for `enter`, `leave`, `identify` and
// the stream functions. Returns null for an unknown `kind`; throws OSError for an invalid plugin.
__attribute__((visibility("default"))) const TensmithDeviceTable* find_device_table(
    const std::string& kind);

// Loads the plugin at `path`, and returns its device name.
std::string add_device_plugin(const std::string& path);

// Maps each loaded or discoverable device to its library path, which is "" for built-in devices.
std::map<std::string, std::string> get_device_library_paths();

}  // namespace tensmith::runtime
