// A use of a custom op in a compiled model.
#pragma once

#include <optional>

#include "runtime/custom_ops/op.h"
#include "runtime/custom_ops/step_resources.h"

namespace tensmith::runtime {

// Serializes the library's file name, the op's signature, the input presence flags and all
// attributes, for storage in the model.
__attribute__((visibility("default"))) std::string serialize_op_config(
    const Op& op, const OpInputs& inputs, const std::vector<OpAttribute>& attributes);

class OpStep {
 public:
  // Throws OSError if the op cannot be found, has changed, or has no kernel for the model's device.
  OpStep(const TensmithOffload& offload, const TensmithModel& model);

  // `tensors` holds the present inputs, then the outputs.
  void run(std::span<const DLTensor> tensors, StepResources& resources) const;

 private:
  const Op* op_;
  const TensmithOpKernel* kernel_;
  std::string presence_;  // 'x' or '-' for each input.
  std::optional<AttributeValues> attributes_;
};

}  // namespace tensmith::runtime
