// Devices and plugins as packed functions.
#include <tensmith/ffi.h>

#include "runtime/devices/conformance.h"
#include "runtime/devices/cuda/cuda_tensors.h"
#include "runtime/devices/device_registry.h"
#include "runtime/loader/plugins.h"
#include "runtime/model/offloads.h"

namespace tensmith::runtime {
namespace {

ffi::Array describe_devices(const std::string& kind) {
  std::vector<ffi::Any> rows;
  for (int ordinal = 0, count = DeviceContext::count_devices(kind); ordinal < count; ++ordinal) {
    const DeviceContext& device = DeviceContext::get_or_open(kind, ordinal);
    const DeviceContext::Scope scope(device);
    const TensmithDeviceFacts facts = device.get_properties();
    rows.emplace_back(ffi::Array{ffi::Bytes(facts.name), facts.total_bytes, facts.free_bytes});
  }
  return ffi::Array(rows);
}

ffi::Array list_device_libraries() {
  std::vector<ffi::Any> rows;
  for (const auto& [name, path] : get_device_library_paths())
    rows.emplace_back(ffi::Array{name, ffi::Bytes(path)});
  return ffi::Array(rows);
}

}  // namespace
}  // namespace tensmith::runtime

using namespace tensmith::runtime;  // NOLINT(google-build-using-namespace)

TENSMITH_EXPORT(set_plugin_locator, set_plugin_locator);
TENSMITH_EXPORT(backend_device,
                [](const std::string& name) { return std::string(find_backend(name).device); });
TENSMITH_EXPORT(is_device,
                [](const std::string& kind) { return find_device_table(kind) != nullptr; });
TENSMITH_EXPORT(add_device_plugin, [](const tensmith::ffi::Bytes& path) {
  return add_device_plugin(std::string(path.view()));
});
TENSMITH_EXPORT(device_libraries, list_device_libraries);
TENSMITH_EXPORT(describe_devices, describe_devices);
TENSMITH_EXPORT(conformance_checks, list_conformance_checks);
TENSMITH_EXPORT(check_conformance,
                [](const std::string& kind, int ordinal, const std::string& check) {
                  return check_conformance(DeviceContext::get_or_open(kind, ordinal), check);
                });
TENSMITH_EXPORT(order_cuda_streams, order_cuda_streams);
TENSMITH_EXPORT(clone_cuda_tensor, clone_cuda_tensor);
TENSMITH_EXPORT(copy_cuda_tensor, copy_cuda_tensor);
