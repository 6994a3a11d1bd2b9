// Executes the steps of a model that are offloaded to backends and custom ops.
#pragma once

#include <tensmith/backend.h>
#include <tensmith/ffi/function.h>
#include <tensmith/model_abi.h>

#include <string>
#include <unordered_map>

#include "runtime/custom_ops/op_step.h"

namespace tensmith::runtime {

// Finds a plugin backend or a device's built-in one. Absent members are null. Throws OSError if
// `name` is unknown or its table is invalid.
__attribute__((visibility("default"))) TensmithBackend find_backend(const std::string& name);

class Offloads {
 public:
  Offloads(const TensmithModel& model, DLDevice device);

  bool is_offloaded(int64_t step) const {
    return backend_steps_.contains(step) || ops_.contains(step);
  }
  void run(const TensmithLaunch& launch, StepResources& resources) const;

 private:
  struct BackendStep {
    const TensmithOffload* offload;
    ffi::Function function;
    void (*use_threads)(int32_t);
  };

  std::vector<DLTensor> unpack_tensors(const TensmithOffload& offload,
                                       const TensmithLaunch& launch) const;

  DLDevice device_;
  std::unordered_map<int64_t, BackendStep> backend_steps_;
  int64_t scratch_bytes_ = 0;  // The maximum over all backend steps.
  std::unordered_map<int64_t, std::pair<const TensmithOffload*, OpStep>> ops_;
};

}  // namespace tensmith::runtime
