// A model's weights and kernels on one device, and the resources reused across its calls.
#pragma once

#include "runtime/devices/launch_queue.h"
#include "runtime/devices/memory_pool.h"
#include "runtime/model/offloads.h"

namespace tensmith::runtime {

// Resources owned exclusively by one call.
struct CallContext {
  LaunchQueue queue;
  std::shared_ptr<TensmithStream> stream;  // Used if the caller provides no stream.
  // Two words per bounds-checked step: the 1-based ID of the failed check, and the invalid index.
  std::shared_ptr<void> status;
  std::vector<int64_t> status_on_host;
  bool status_is_clear = false;
};

class ResidentModel {
 public:
  // The device must be current.
  ResidentModel(const TensmithModel& model, const DeviceContext& device);
  ResidentModel(const ResidentModel&) = delete;
  ResidentModel& operator=(const ResidentModel&) = delete;
  ~ResidentModel() { device.synchronize(); }

  std::unique_ptr<CallContext> acquire_context();
  void release_context(std::unique_ptr<CallContext> context);

  const DeviceContext& device;
  const std::shared_ptr<MemoryPool> pool;  // Outputs share it, and may outlive the model.
  const Offloads offloads;
  std::shared_ptr<void> weights;
  std::vector<TensmithDeviceKernel*> kernels;  // Indexed by step.
  std::vector<int64_t> bounds_checked_steps;   // In the order of CallContext::status.

 private:
  std::vector<std::shared_ptr<TensmithDeviceModule>> modules_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<CallContext>> idle_contexts_;
};

}  // namespace tensmith::runtime
