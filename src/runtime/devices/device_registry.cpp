#include "runtime/devices/device_registry.h"

#include <tensmith/backend.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "runtime/devices/driver_support.h"
#include "runtime/loader/plugins.h"

namespace tensmith::runtime {
namespace {

using DeviceTable = TensmithDeviceTable;

template <typename... Parameters>
void default_to_noop(TensmithDeviceStatus (*&entry)(Parameters...)) {
  if (entry == nullptr) entry = [](Parameters...) -> TensmithDeviceStatus { return nullptr; };
}

// Copies at most `struct_bytes` of the plugin's table, and zero-fills the rest.
DeviceTable copy_zero_extended(const DeviceTable* source) {
  DeviceTable table{};
  const int64_t bytes = std::clamp<int64_t>(source->struct_bytes, 0, sizeof table);
  std::memcpy(&table, source, bytes / sizeof(void*) * sizeof(void*));
  table.struct_bytes = sizeof table;
  return table;
}

void add_default_entries(DeviceTable& table) {
  default_to_noop(table.enter);
  default_to_noop(table.leave);
  default_to_noop(table.create_stream);
  default_to_noop(table.destroy_stream);
  default_to_noop(table.wait);
  default_to_noop(table.finish);
  if (table.identify != nullptr) return;
  table.identify = [](TensmithDevice*, TensmithStream* stream, uint64_t* stream_id) {
    *stream_id = reinterpret_cast<uintptr_t>(stream);
    return TensmithDeviceStatus();
  };
}

// Returns the reason why the table is invalid, or an empty string.
std::string validate_table(const DeviceTable& table) {
  using Group = std::initializer_list<std::pair<const char*, bool>>;
  auto join_names = [](Group group, bool select_present) {
    std::string text;
    for (const auto& [name, is_present] : group) {
      if (is_present == select_present) text += (text.empty() ? "" : ", ") + std::string(name);
    }
    return text;
  };
#define ENTRY(member) {#member, table.member != nullptr}
  const Group required = {ENTRY(name),        ENTRY(kernel_format), ENTRY(count),
                          ENTRY(open),        ENTRY(allocate),      ENTRY(release),
                          ENTRY(copy),        ENTRY(load_module),   ENTRY(unload_module),
                          ENTRY(find_kernel), ENTRY(launch)};
  const std::initializer_list<Group> optional = {
      {ENTRY(enter), ENTRY(leave)},
      {ENTRY(create_stream), ENTRY(destroy_stream), ENTRY(wait), ENTRY(finish)},
      {ENTRY(record_event), ENTRY(destroy_event), ENTRY(follow_event), ENTRY(seconds_between)},
      {ENTRY(create_graph), ENTRY(update_graph), ENTRY(replay_graph), ENTRY(destroy_graph)}};
#undef ENTRY
  if (!join_names(required, false).empty())
    return "its table lacks required members: " + join_names(required, false);
  for (const Group group : optional) {
    if (!join_names(group, true).empty() && !join_names(group, false).empty())
      return "its table has " + join_names(group, true) + " without " + join_names(group, false);
  }
  const std::string name = table.name;
  if (!is_plugin_name(name) || name == "cpu" || name == "llvm" || name == "native")
    return "the device name \"" + name + "\" is invalid or reserved";
  const std::string format = table.kernel_format;
  if (format != "native" && format != "opencl-c")
    return "kernel_format must be \"native\" or \"opencl-c\", got \"" + format + "\"";
  if (table.backend != nullptr && table.backend->version != TENSMITH_BACKEND_VERSION)
    return "its backend has interface version " + std::to_string(table.backend->version) +
           ", expected " + std::to_string(TENSMITH_BACKEND_VERSION);
  return "";
}

class DeviceRegistry {
 public:
  // Never destroyed: tensors may outlive every static.
  static DeviceRegistry& get_instance() {
    static DeviceRegistry& tables = *new DeviceRegistry();
    return tables;
  }

  const DeviceTable* find_table(const std::string& kind) {
    const std::lock_guard lock(mutex_);
    const auto it = entries_.find(kind);
    return it == entries_.end() ? nullptr : &it->second.table;
  }

  const DeviceTable& load_plugin(const std::string& path, const std::string& expected_name = "") {
    const auto* source =
        static_cast<const DeviceTable*>(open_plugin("device", path, TENSMITH_DEVICE_VERSION));
    const DeviceTable table = copy_zero_extended(source);
    std::string problem = validate_table(table);
    if (problem.empty() && !expected_name.empty() && expected_name != table.name)
      problem = std::string("its device is named ") + table.name + ", expected " + expected_name;
    if (!problem.empty()) throw_ffi_error("OSError", "cannot load " + path + ": " + problem);

    const Entry& entry = register_table(source, path);
    if (entry.source != source) {
      throw_ffi_error("OSError", "cannot load " + path + ": the device " + table.name +
                                     " is already registered by " +
                                     (entry.path.empty() ? "tensmith itself" : entry.path));
    }
    return entry.table;
  }

  std::map<std::string, std::string> get_library_paths() {
    const std::lock_guard lock(mutex_);
    std::map<std::string, std::string> paths;
    for (const auto& [name, entry] : entries_) paths[name] = entry.path;
    return paths;
  }

 private:
  struct Entry {
    DeviceTable table;
    const DeviceTable* source;
    std::string path;
  };

  DeviceRegistry() {
#if defined(TENSMITH_HAS_CUDA)
    register_table(&get_cuda_table(), "");
#endif
#if defined(TENSMITH_HAS_OPENCL)
    register_table(&get_opencl_table(), "");
#endif
  }

  const Entry& register_table(const DeviceTable* source, const std::string& path) {
    Entry entry{copy_zero_extended(source), source, path};
    add_default_entries(entry.table);
    const std::lock_guard lock(mutex_);
    return entries_.try_emplace(source->name, std::move(entry)).first->second;
  }

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace

const DeviceTable* find_device_table(const std::string& kind) {
  if (const DeviceTable* table = DeviceRegistry::get_instance().find_table(kind)) return table;
  if (kind == "cuda" || kind == "opencl")
    throw_ffi_error("OSError", "this runtime was built without the headers for the device " + kind);
  const auto path = locate_plugin("device", kind);
  return path ? &DeviceRegistry::get_instance().load_plugin(*path, kind) : nullptr;
}

std::string add_device_plugin(const std::string& path) {
  return DeviceRegistry::get_instance().load_plugin(path).name;
}

std::map<std::string, std::string> get_device_library_paths() {
  auto paths = DeviceRegistry::get_instance().get_library_paths();
  paths.merge(scan_plugin_directories("device"));
  return paths;
}

}  // namespace tensmith::runtime
