#include "runtime/devices/device.h"

#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/devices/device_registry.h"
#include "runtime/devices/driver_support.h"

namespace tensmith::runtime {
namespace {

std::atomic<bool> forked{false};

void throw_if_forked() {
  static const int atfork_status = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (atfork_status == 0 && !forked) return;
  throw_ffi_error(
      "RuntimeError",
      "a device cannot be used in the child of a fork once the parent has loaded a model for one; "
      "start processes with the spawn or forkserver method");
}

const DeviceTable& require_device_table(const std::string& kind) {
  if (const DeviceTable* table = find_device_table(kind)) return *table;
  throw_ffi_error("OSError", "the device " + kind +
                                 " is not installed: no package has it, and there is no " +
                                 "libtensmith_device_" + kind + ".so in TENSMITH_DEVICE_PATH");
}

}  // namespace

int DeviceContext::count_devices(const std::string& kind) {
  const DeviceTable& table = require_device_table(kind);
  throw_if_forked();
  int32_t devices = 0;
  if (const TensmithDeviceStatus status = table.count(&devices)) throw_device_error(*status);
  return devices;
}

void DeviceContext::require_device(const std::string& kind, int ordinal) {
  const int devices = count_devices(kind);
  if (ordinal >= 0 && ordinal < devices) return;
  throw_ffi_error("OSError", "there is no " + kind + ":" + std::to_string(ordinal) +
                                 ": the device count is " + std::to_string(devices));
}

DeviceContext::DeviceContext(const TensmithDeviceTable& table, int ordinal)
    : table_(table), ordinal_(ordinal) {
  require_device(table.name, ordinal);
  if (const TensmithDeviceStatus status = table.open(ordinal, &handle_))
    throw_device_error(*status);
}

const DeviceContext& DeviceContext::get_or_open(const std::string& kind, int ordinal) {
  throw_if_forked();
  const DeviceTable& table = require_device_table(kind);
  static std::mutex mutex;
  // Never destroyed: tensors may outlive every static.
  static auto& devices = *new std::map<std::pair<const DeviceTable*, int>, const DeviceContext*>();
  const std::lock_guard lock(mutex);
  const DeviceContext*& device = devices[{&table, ordinal}];
  if (device == nullptr) device = new DeviceContext(table, ordinal);
  return *device;
}

TensmithDeviceFacts DeviceContext::get_properties() const {
  TensmithDeviceFacts properties{.total_bytes = -1, .free_bytes = -1};
  if (table_.describe != nullptr) call<&DeviceTable::describe>(&properties);
  properties.name[sizeof properties.name - 1] = 0;
  return properties;
}

void DeviceContext::throw_device_error(const TensmithDeviceError& error) {
  throw_ffi_error(error.kind != nullptr ? error.kind : "RuntimeError",
                  error.message != nullptr ? error.message
                                           : "a device function failed without an error message");
}

bool DeviceContext::is_forked() { return forked; }

DeviceContext::Scope::Scope(const DeviceContext& device) : device_(device) {
  device.call<&DeviceTable::enter>();
}

}  // namespace tensmith::runtime
