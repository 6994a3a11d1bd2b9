// Runs a model that was compiled for a device.
#pragma once

#include <tensmith/device.h>
#include <tensmith/runtime.h>

#include <map>
#include <mutex>

namespace tensmith::runtime {

class ResidentModel;

class DeviceModel {
 public:
  // Throws OSError if the device is unavailable.
  DeviceModel(const TensmithModel& model, int ordinal);
  DeviceModel(const DeviceModel&) = delete;
  DeviceModel& operator=(const DeviceModel&) = delete;
  ~DeviceModel();

  // If any input is on the device, the call runs on the current stream and returns device tensors;
  // it synchronizes only to copy from the host, check indices or read sizes. Otherwise it runs on
  // device `ordinal` and returns host tensors.
  void run(Model::Inputs inputs, std::span<ffi::Tensor> outputs, std::vector<KernelTime>* times);
  // Copies each output to a caller-provided tensor, on the host or on the device.
  void run(Model::Inputs inputs, Model::Outputs outputs);
  // Copies each output to host memory returned by `allocate`.
  void run(Model::Inputs inputs, const Model::OutputAllocator& allocate);

 private:
  ResidentModel& get_resident_model(Model::Inputs inputs);

  const TensmithModel& model_;
  int ordinal_;
  int64_t dlpack_type_ = 0;
  std::mutex mutex_;
  std::map<int, std::unique_ptr<ResidentModel>> residents_;  // Created lazily, by ordinal.
};

}  // namespace tensmith::runtime
