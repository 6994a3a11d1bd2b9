#include "runtime/model/cpu_call.h"

#include <chrono>
#include <exception>

#include "runtime/core/model_call.h"
#include "runtime/core/tensors.h"
#include "runtime/core/throw_error.h"
#include "runtime/model/interrupts.h"
#include "runtime/model/kernel_time.h"
#include "runtime/model/offloads.h"

namespace tensmith::runtime {
namespace {

class ThrowingCall : public ModelCall, StepResources {
 public:
  void run_or_throw(Model::Inputs inputs) {
    if (ModelCall::run(inputs.data(), std::ssize(inputs))) return;
    if (exception_) std::rethrow_exception(exception_);
    throw_error(error);
  }

 protected:
  using ModelCall::ModelCall;
  ~ThrowingCall() = default;

  // Exceptions cannot unwind through generated code, so they are rethrown after it returns.
  template <typename Action>
  auto capture_exceptions(Action action) noexcept {
    try {
      return action();
    } catch (...) {
      exception_ = std::current_exception();
      return decltype(action())();
    }
  }

  bool launch(const TensmithLaunch& launch) override {
    const Offloads* offloads = loaded_model().offloads;
    const bool is_offloaded = offloads != nullptr && offloads->is_offloaded(launch.step);
    if (!is_offloaded && !poller_.count_launch(launch)) return ModelCall::launch(launch);
    return capture_exceptions([&] {
      poller_.poll();
      if (!is_offloaded) return launch_interruptibly(launch);
      offloads->run(launch, *this);
      for (; !step_allocations_.empty(); step_allocations_.pop_back())
        release(step_allocations_.back());
      return true;
    });
  }

  std::span<const int64_t> get_output_shape(int64_t output, const int64_t* shape) const {
    return {shape, static_cast<size_t>(loaded_model().model.outputs[output].rank)};
  }

 private:
  bool launch_interruptibly(const TensmithLaunch& launch) {
    if (!InterruptibleLaunch::is_needed(launch)) return ModelCall::launch(launch);
    InterruptibleLaunch interruptible(launch, poller_);
    const bool succeeded = run_kernel(interruptible.get_wrapper(), &interruptible);
    interruptible.throw_if_interrupted();
    return succeeded;
  }

  void* allocate_scratch(int64_t bytes) override {
    void* memory = allocate(bytes);
    if (memory == nullptr) throw_error(error);
    return step_allocations_.emplace_back(memory);
  }
  int get_thread_count() const override { return loaded_model().pool.thread_count(); }
  void run_parallel(const TensmithLaunch& launch) override { ModelCall::launch(launch); }
  void release_cores() override { park_workers(); }

  InterruptPoller poller_;
  std::exception_ptr exception_;
  std::vector<void*> step_allocations_;
};

class AllocatingCall : public ThrowingCall {
 public:
  AllocatingCall(LoadedModel& session, std::span<ffi::Tensor> outputs)
      : ThrowingCall(session), outputs_(outputs) {}

 private:
  void* allocate_output(int64_t output, const int64_t* shape) override {
    return capture_exceptions([&] {
      outputs_[output] = ffi::Tensor::empty(
          get_output_shape(output, shape), get_storage_dtype(loaded_model().model.outputs[output]));
      return outputs_[output]->data;
    });
  }

  std::span<ffi::Tensor> outputs_;
};

class ProfiledCall final : public AllocatingCall {
 public:
  ProfiledCall(LoadedModel& session, std::span<ffi::Tensor> outputs, std::vector<KernelTime>& times)
      : AllocatingCall(session, outputs), times_(times) {}

 private:
  bool launch(const TensmithLaunch& launch) override {
    const auto start = std::chrono::steady_clock::now();
    if (!AllocatingCall::launch(launch)) return false;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return capture_exceptions([&] {
      const std::chrono::duration<double> offset = start - start_time_;
      times_.push_back(create_kernel_time(loaded_model().model, *loaded_model().variant, launch,
                                          offset.count(), elapsed.count()));
      return true;
    });
  }

  std::vector<KernelTime>& times_;
  std::chrono::steady_clock::time_point start_time_ = std::chrono::steady_clock::now();
};

class PreallocatedCall final : public ThrowingCall {
 public:
  PreallocatedCall(LoadedModel& session, Model::Outputs outputs)
      : ThrowingCall(session), outputs_(outputs) {}

 private:
  void* allocate_output(int64_t output, const int64_t* shape) override {
    return bind_output(output, shape, outputs_[output]);
  }

  Model::Outputs outputs_;
};

class CallWithAllocator final : public ThrowingCall {
 public:
  CallWithAllocator(LoadedModel& session, const Model::OutputAllocator& allocator)
      : ThrowingCall(session), allocator_(allocator) {}

 private:
  void* allocate_output(int64_t output, const int64_t* shape) override {
    return capture_exceptions([&] {
      // Rejects a shape whose byte count would overflow in the allocator.
      if (compute_byte_count(loaded_model().model.outputs[output], shape) < 0)
        throw_error(error.raise_out_of_memory(INT64_MAX));
      return bind_output(output, shape, allocator_(output, get_output_shape(output, shape)));
    });
  }

  const Model::OutputAllocator& allocator_;
};

}  // namespace

void call_model(LoadedModel& session, Model::Inputs inputs, std::span<ffi::Tensor> outputs,
                std::vector<KernelTime>* times) {
  if (times == nullptr) {
    AllocatingCall(session, outputs).run_or_throw(inputs);
  } else {
    ProfiledCall(session, outputs, *times).run_or_throw(inputs);
  }
}

void call_model(LoadedModel& session, Model::Inputs inputs, Model::Outputs outputs) {
  PreallocatedCall(session, outputs).run_or_throw(inputs);
}

void call_model(LoadedModel& session, Model::Inputs inputs,
                const Model::OutputAllocator& allocate) {
  CallWithAllocator(session, allocate).run_or_throw(inputs);
}

}  // namespace tensmith::runtime
