#include "runtime/custom_ops/execution.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "runtime/core/tensors.h"
#include "runtime/core/throw_error.h"
#include "runtime/custom_ops/inference.h"
#include "runtime/custom_ops/invocation.h"
#include "runtime/custom_ops/registry.h"
#include "runtime/loader/shared_pools.h"

namespace tensmith::runtime {
namespace {

class KernelInvocation final : public Invocation {
 public:
  KernelInvocation(const Op& op, const OpInputs& bound_inputs, const AttributeValues& values,
                   std::span<const DLTensor> results, StepResources& resources)
      : Invocation(op, bound_inputs, values), resources_(resources) {
    const DLDevice device = results.front().device;
    outputs = results.data();
    stream = device.device_type == kDLCPU ? nullptr : ffi::current_stream(device);
    threads = resources.get_thread_count();
  }

 private:
  void* allocate(int64_t bytes) override {
    if (is_in_parallel_region_) throw_abi_violation("calls allocate inside parallel_for");
    if (bytes < 0) throw_abi_violation("allocates a negative number of bytes");
    return resources_.allocate_scratch(std::max<int64_t>(bytes, 1));
  }

  void parallel_for(int64_t count, int64_t cycles, TensmithOpTasks tasks,
                    const void* closure) override {
    if (count <= 0) return;
    // A nested parallel_for runs serially.
    if (is_in_parallel_region_) return tasks(closure, 0, count, nullptr);
    is_in_parallel_region_ = true;
    resources_.run_parallel(
        {.kernel = tasks, .arguments = closure, .tasks = count, .cycles = cycles});
    is_in_parallel_region_ = false;
  }

  StepResources& resources_;
  bool is_in_parallel_region_ = false;
};

// Cached, since computing the default size reads files and an unreferenced pool joins its workers.
ThreadPool& get_cached_pool(int threads) {
  thread_local std::shared_ptr<ThreadPool> pool;
  thread_local int requested_count = 0;
  if (!pool || requested_count != threads) {
    Error error;
    const int size = ThreadPool::resolve_thread_count(threads, error);
    if (size == 0) throw_error(error);
    pool = get_shared_pool(size);
    requested_count = threads;
  }
  return *pool;
}

class EagerResources final : public StepResources {
 public:
  EagerResources(ThreadPool& pool, const TensorAllocator& allocator)
      : threads_(pool.thread_count()), lease_(pool), allocator_(allocator) {}

  ffi::Tensor allocate_tensor(std::span<const int64_t> shape, DLDataType dtype) const {
    return allocator_ ? allocator_(shape, dtype) : ffi::Tensor::empty(shape, dtype);
  }
  void* allocate_scratch(int64_t bytes) override {
    return get_data_pointer(
        scratch_tensors_.emplace_back(allocate_tensor({&bytes, 1}, {kDLUInt, 8, 1})).dl_tensor());
  }
  int get_thread_count() const override { return threads_; }
  void run_parallel(const TensmithLaunch& launch) override {
    should_parallelize(launch, threads_) ? lease_.run(launch, {})
                                         : StepResources::run_parallel(launch);
  }

 private:
  int threads_;
  ThreadPool::Lease lease_;
  const TensorAllocator& allocator_;
  std::vector<ffi::Tensor> scratch_tensors_;
};

DLDevice get_effective_device(const DLTensor& tensor) {
  return tensor.device.device_type == kDLCUDAHost ? ffi::kCpu : tensor.device;
}

DLDevice get_common_device(const Op& op, const OpInputs& inputs) {
  std::optional<DLDevice> device;
  for (const DLTensor* input : inputs) {
    if (input == nullptr) continue;
    if (device && !ffi::same_device(*device, get_effective_device(*input))) {
      op.throw_error("ValueError", "the inputs are on both " + ffi::device_name(*device) + " and " +
                                       ffi::device_name(input->device));
    }
    const DLDataType dtype = input->dtype;
    if (dtype.lanes != 1 || !std::has_single_bit(dtype.bits) || dtype.bits < 8 || dtype.bits > 64)
      op.throw_error("TypeError", "tensors of " + ffi::dtype_name(dtype) + " are not supported");
    device = get_effective_device(*input);
  }
  return device.value_or(ffi::kCpu);
}

DLTensor normalize_tensor(const DLTensor& tensor) {
  return {get_data_pointer(tensor), get_effective_device(tensor), tensor.ndim, tensor.dtype,
          tensor.shape};
}

}  // namespace

void run_kernel(const Op& op, const TensmithOpKernel& kernel, const OpInputs& inputs,
                const AttributeValues& attributes, std::span<const DLTensor> outputs,
                StepResources& resources) {
  if (std::ranges::all_of(outputs, [](const DLTensor& y) { return ffi::element_count(y) == 0; }))
    return;
  KernelInvocation(op, inputs, attributes, outputs, resources).run(kernel.run, kernel.context);
}

std::vector<ffi::Tensor> call_eagerly(const Op& op, OpInputs inputs, const OpAttributes& attributes,
                                      int threads, const TensorAllocator& allocator) {
  inputs = op.bind_inputs(std::move(inputs));
  const AttributeValues values(op.bind_attributes(attributes));
  const DLDevice device = get_common_device(op, inputs);
  const bool is_on_cpu = device.device_type == kDLCPU;
  const std::string device_label = is_on_cpu ? "cpu" : ffi::device_name(device);
  const TensmithOpKernel& kernel =
      op.get_kernel(std::string_view(device_label).substr(0, device_label.find(':')));
  if (!is_on_cpu && !allocator)
    op.throw_error("ValueError",
                   "of the tensors on " + device_label + ", only PyTorch's can be passed directly");

  std::vector<ffi::Tensor> copies;
  std::vector<DLTensor> tensors;
  tensors.reserve(inputs.size() + op.output_names().size());
  for (const DLTensor*& input : inputs) {
    if (input == nullptr) continue;
    if (!has_contiguous_strides(*input)) {
      if (!is_on_cpu)
        op.throw_error("ValueError", "an input on " + device_label + " must be contiguous");
      copies.push_back(ffi::Tensor::empty(std::span(input->shape, input->ndim), input->dtype));
      copy_to_contiguous(*input, copies.back()->data);
      input = &copies.back().dl_tensor();
    }
    input = &tensors.emplace_back(normalize_tensor(*input));
  }

  EagerResources resources(get_cached_pool(threads), allocator);
  std::vector<ffi::Tensor> outputs;
  for (const auto& [dtype, shape] : infer_outputs(op, inputs, values).outputs)
    tensors.push_back(normalize_tensor(
        outputs.emplace_back(resources.allocate_tensor(shape, dtype)).dl_tensor()));
  run_kernel(op, kernel, inputs, values, std::span(tensors).last(outputs.size()), resources);
  return outputs;
}

}  // namespace tensmith::runtime

std::vector<tensmith::ffi::Tensor> tensmith::call_op(const std::string& name,
                                                     const std::vector<const DLTensor*>& inputs,
                                                     const OpAttributes& attributes, int threads) {
  return runtime::call_eagerly(runtime::require_op(name), inputs, attributes, threads);
}
