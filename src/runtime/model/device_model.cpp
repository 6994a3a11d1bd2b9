#include "runtime/model/device_model.h"

#include <algorithm>

#include "runtime/core/tensors.h"
#include "runtime/devices/device_registry.h"
#include "runtime/model/device_call.h"

namespace tensmith::runtime {

DeviceModel::DeviceModel(const TensmithModel& model, int ordinal)
    : model_(model), ordinal_(ordinal) {
  DeviceContext::require_device(model.device->kind, ordinal);
  dlpack_type_ = find_device_table(model.device->kind)->dlpack_type;
  // Reports a missing backend at load time rather than at the first call.
  for (const TensmithOffload& offload : std::span(model.offloads, model.offload_count)) {
    if (is_op_name(offload.backend)) {
      const OpStep checked(offload, model);
    } else {
      find_backend(offload.backend);
    }
  }
}

DeviceModel::~DeviceModel() = default;

ResidentModel& DeviceModel::get_resident_model(Model::Inputs inputs) {
  const auto on_device = std::ranges::find_if(inputs, [&](const DLTensor* input) {
    return input != nullptr && input->device.device_type == dlpack_type_;
  });
  const int ordinal = on_device == inputs.end() ? ordinal_ : (*on_device)->device.device_id;
  const DeviceContext& device = DeviceContext::get_or_open(model_.device->kind, ordinal);
  const std::lock_guard lock(mutex_);
  std::unique_ptr<ResidentModel>& resident = residents_[ordinal];
  if (!resident) {
    const DeviceContext::Scope scope(device);
    resident = std::make_unique<ResidentModel>(model_, device);
  }
  return *resident;
}

void DeviceModel::run(Model::Inputs inputs, std::span<ffi::Tensor> outputs,
                      std::vector<KernelTime>* times) {
  DeviceCall call(model_, get_resident_model(inputs), times);
  call.run(inputs);
  for (int64_t i = 0; i < model_.output_count; ++i) outputs[i] = call.take_output(i);
  call.finish();
}

void DeviceModel::run(Model::Inputs inputs, Model::Outputs outputs) {
  DeviceCall call(model_, get_resident_model(inputs), nullptr);
  call.run(inputs);
  for (int64_t i = 0; i < model_.output_count; ++i) call.copy_output(i, outputs[i]);
  call.finish();
}

void DeviceModel::run(Model::Inputs inputs, const Model::OutputAllocator& allocate) {
  DeviceCall call(model_, get_resident_model(inputs), nullptr);
  call.run(inputs);
  for (int64_t i = 0; i < model_.output_count; ++i) {
    const std::span<const int64_t> shape = call.get_output_shape(i);
    const DLTensor tensor{.data = allocate(i, shape),
                          .device = {kDLCPU, 0},
                          .ndim = static_cast<int>(shape.size()),
                          .dtype = get_storage_dtype(model_.outputs[i]),
                          .shape = const_cast<int64_t*>(shape.data())};
    call.copy_output(i, &tensor);
  }
  call.finish();
}

}  // namespace tensmith::runtime
