// Converts the arguments that a model's input rules allow to tensors of its exact input types.
#pragma once

#include <tensmith/ffi/dlpack_abi.h>
#include <tensmith/model_abi.h>

#include "runtime/core/support.h"

namespace tensmith::runtime {

inline int64_t count_required_inputs(const TensmithModel& model) {
  return model.input_count - model.default_count;
}

inline bool has_input_rules(const TensmithModel& model) {
  return (model.default_count | model.vector_scalar_count | model.broadcast_count) != 0;
}

// False if no rule applies to `inputs`, or if `count` is invalid.
bool needs_adaptation(const TensmithModel& model, const DLTensor* const* inputs, int64_t count);

// Views of the inputs, for which needs_adaptation holds. A broadcast axis has a stride of 0. Inputs
// that no rule covers are unchanged, for check_input to report.
class AdaptedInputs : NonCopyable {
 public:
  AdaptedInputs(const TensmithModel& model, const DLTensor* const* inputs, int64_t count);

  // One for each input of the model; null if allocation fails.
  const DLTensor* const* data() const { return is_allocated() ? pointers_.data() : nullptr; }

 private:
  bool is_allocated() const {
    return tensors_.data() != nullptr && pointers_.data() != nullptr && layouts_.data() != nullptr;
  }
  void broadcast_axis(const TensmithBroadcast& rule, int64_t extent, int64_t* layout);

  SmallBuffer<DLTensor> tensors_;
  SmallBuffer<const DLTensor*> pointers_;
  SmallBuffer<int64_t, 32> layouts_;  // A shape and strides for each broadcast rule.
};

}  // namespace tensmith::runtime
