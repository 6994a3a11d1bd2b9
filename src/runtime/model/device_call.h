// One call of a model on a device. The generated host code runs its schedule as on a CPU, but
// allocates device memory and enqueues its launches.
#pragma once

#include <tensmith/runtime.h>

#include <exception>
#include <optional>

#include "runtime/core/model_call.h"
#include "runtime/model/interrupts.h"
#include "runtime/model/resident_model.h"

namespace tensmith::runtime {

class DeviceCall final : TensmithRun, StepResources, NonCopyable {
 public:
  DeviceCall(const TensmithModel& model, ResidentModel& resident, std::vector<KernelTime>* times);
  ~DeviceCall();

  // Call these in declaration order. Host outputs are valid only after `finish`.
  void run(Model::Inputs inputs);
  std::span<const int64_t> get_output_shape(int64_t output) const { return outputs_[output].shape; }
  ffi::Tensor take_output(int64_t output);
  void copy_output(int64_t output, const DLTensor* destination);
  void finish();

 private:
  struct Output {
    MemoryPool::Block block;
    std::vector<int64_t> shape;
    int64_t bytes = 0;
  };

  template <auto Method, typename... Parameters>
  static auto dispatch_host_call(TensmithRun* call, Parameters... parameters) noexcept;

  bool is_on_device(const DLTensor& tensor) const;
  DLTensor make_host_view(const char* role, const TensmithPort& port, const DLTensor& tensor) const;
  const void* upload_input(const TensmithPort& port, const DLTensor& tensor);
  void enqueue_copy(TensmithCopy direction, void* destination, const void* source, int64_t bytes);
  void synchronize_stream();
  void record_timestamp();
  void enqueue_launch(const TensmithLaunch& launch);
  void* get_scratch(int64_t bytes);
  void* allocate_scratch(int64_t bytes) override {
    return step_allocations_.emplace_back(allocate(bytes));
  }

  // TensmithHost callbacks.
  void* allocate_output(int64_t output, const int64_t* shape);
  void* allocate(int64_t bytes);
  void release(void* memory);
  int64_t launch(const TensmithLaunch* launch);
  void throw_failure(int64_t failure, const char* message, int64_t value);
  int64_t copy_within_device(void* destination, const void* source, int64_t bytes);
  int64_t copy_to_host(void* destination, const void* source, int64_t bytes);
  int64_t draw_seed(int64_t* seed);

  static const TensmithHost kHost;

  const TensmithModel& model_;
  ResidentModel& resident_;
  const DeviceContext& device_;
  const DeviceContext::Scope scope_;
  std::unique_ptr<CallContext> context_;
  TensmithStream* stream_;
  uint64_t stream_id_ = 0;
  bool has_device_inputs_ = false;
  bool uses_host_memory_ = false;  // A host transfer may be in flight.
  bool has_unread_checks_ = false;
  std::optional<int64_t> random_seed_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> arguments_;
  // Released blocks are not returned to the pool yet, since queued launches may still use them.
  std::vector<MemoryPool::Block> in_use_;
  std::vector<MemoryPool::Block> released_;
  std::span<char> scratch_;
  std::vector<void*> step_allocations_;
  std::vector<Output> outputs_;
  std::vector<ffi::Tensor> host_tensors_;  // Staging buffers of pending copies.
  std::vector<KernelTime>* times_;
  // Two per profiled launch: events, or host timestamps in seconds if the device has no events.
  std::vector<std::shared_ptr<TensmithEvent>> events_;
  std::vector<double> timestamps_;
  InterruptPoller poller_;
  std::exception_ptr exception_;
};

}  // namespace tensmith::runtime
