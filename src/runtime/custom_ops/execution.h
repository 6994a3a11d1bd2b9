// Runs an op's kernel.
#pragma once

#include <functional>

#include "runtime/custom_ops/op.h"
#include "runtime/custom_ops/step_resources.h"

namespace tensmith::runtime {

// The tensors must be contiguous, have no byte offset, and match the inferred types.
void run_kernel(const Op& op, const TensmithOpKernel& kernel, const OpInputs& inputs,
                const AttributeValues& attributes, std::span<const DLTensor> outputs,
                StepResources& resources);

// Allocates row-major memory on the inputs' device: first each output, then the kernel's scratch.
using TensorAllocator = std::function<ffi::Tensor(std::span<const int64_t> shape, DLDataType)>;

// A call outside any model. Without an allocator, the tensors must be on the CPU.
std::vector<ffi::Tensor> call_eagerly(const Op& op, OpInputs inputs, const OpAttributes& attributes,
                                      int threads, const TensorAllocator& allocator = {});

}  // namespace tensmith::runtime
