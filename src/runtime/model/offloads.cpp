#include "runtime/model/offloads.h"

#include <tensmith/ffi/dlpack.h>

#include <algorithm>
#include <cstring>

#include "runtime/devices/device_registry.h"
#include "runtime/loader/plugins.h"

namespace tensmith::runtime {

TensmithBackend find_backend(const std::string& name) {
  const TensmithBackend* exported = nullptr;
  if (const auto path = locate_plugin("backend", name)) {
    exported = static_cast<const TensmithBackend*>(
        open_plugin("backend", *path, TENSMITH_BACKEND_VERSION));
  } else if (const TensmithDeviceTable* device = find_device_table(name)) {
    exported = device->backend;
  }
  if (exported == nullptr) {
    throw ffi::Error("FileNotFoundError",
                     "the backend " + name + " is not installed: there is no libtensmith_backend_" +
                         name + ".so in TENSMITH_BACKEND_PATH or the runtime's directory",
                     {});
  }
  TensmithBackend table{};
  std::memcpy(&table, exported, std::clamp<int64_t>(exported->struct_bytes, 0, sizeof table));
  if (table.device == nullptr || table.claim == nullptr || table.prepare == nullptr)
    throw ffi::Error("OSError", "the backend " + name + " lacks device, claim or prepare", {});
  return table;
}

Offloads::Offloads(const TensmithModel& model, DLDevice device) : device_(device) {
  std::map<std::string, TensmithBackend> backends;
  for (const TensmithOffload& offload : std::span(model.offloads, model.offload_count)) {
    if (is_op_name(offload.backend)) {
      ops_.try_emplace(offload.step, &offload, OpStep(offload, model));
      continue;
    }
    if (!backends.contains(offload.backend))
      backends[offload.backend] = find_backend(offload.backend);
    const TensmithBackend& backend = backends[offload.backend];
    int64_t scratch_bytes = 0;
    const ffi::Function function(
        ffi::checked(backend.prepare(offload.recipe, device, &scratch_bytes)));
    backend_steps_.try_emplace(offload.step, BackendStep{&offload, function, backend.use_threads});
    scratch_bytes_ = std::max(scratch_bytes_, scratch_bytes);
  }
}

std::vector<DLTensor> Offloads::unpack_tensors(const TensmithOffload& offload,
                                               const TensmithLaunch& launch) const {
  // The arguments are every tensor's extents, and then every tensor's address.
  auto* words = static_cast<int64_t*>(const_cast<void*>(launch.arguments));
  std::vector<DLTensor> tensors;
  tensors.reserve(offload.tensor_count + 1);
  for (const TensmithOffloadTensor& type : std::span(offload.tensors, offload.tensor_count)) {
    tensors.push_back(
        {.device = device_,
         .ndim = static_cast<int>(type.rank),
         .dtype = {static_cast<uint8_t>(type.type_code), static_cast<uint8_t>(type.type_bits), 1},
         .shape = std::exchange(words, words + type.rank)});
  }
  for (DLTensor& tensor : tensors) tensor.data = *reinterpret_cast<void**>(words++);
  return tensors;
}

void Offloads::run(const TensmithLaunch& launch, StepResources& resources) const {
  if (const auto it = ops_.find(launch.step); it != ops_.end()) {
    const auto& [offload, op] = it->second;
    return op.run(unpack_tensors(*offload, launch), resources);
  }
  const auto& [offload, function, use_threads] = backend_steps_.at(launch.step);
  std::vector<DLTensor> tensors = unpack_tensors(*offload, launch);
  if (ffi::element_count(tensors.back()) == 0) return;
  int64_t scratch_bytes = scratch_bytes_;
  tensors.push_back(
      {resources.allocate_scratch(scratch_bytes), device_, 1, {kDLUInt, 8, 1}, &scratch_bytes});
  std::vector<ffi::AnyView> arguments;
  arguments.reserve(tensors.size());
  for (DLTensor& tensor : tensors) arguments.emplace_back(&tensor);
  if (use_threads != nullptr) {
    resources.release_cores();
    use_threads(resources.get_thread_count());
  }
  function.call(arguments);
}

}  // namespace tensmith::runtime
