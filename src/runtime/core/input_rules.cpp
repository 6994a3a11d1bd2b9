#include "runtime/core/input_rules.h"

#include "runtime/core/tensors.h"

namespace tensmith::runtime {
namespace {

bool is_unit_vector(const DLTensor* tensor) {
  return tensor != nullptr && tensor->ndim == 1 && tensor->shape[0] == 1;
}

// The extent to broadcast to, or 1 if `rule` does not apply.
int64_t get_broadcast_extent(const TensmithModel& model, const TensmithBroadcast& rule,
                             const DLTensor* const* inputs) {
  const DLTensor* target = inputs[rule.input];
  const DLTensor* source = inputs[rule.source_input];
  const bool applies = target != nullptr && source != nullptr &&
                       target->ndim == model.inputs[rule.input].rank &&
                       source->ndim > rule.source_axis && target->shape[rule.axis] == 1;
  return applies ? source->shape[rule.source_axis] : 1;
}

int64_t count_layout_words(const TensmithModel& model) {
  int64_t word_count = 0;
  for (int64_t i = 0; i < model.broadcast_count; ++i) {
    word_count += 2 * model.inputs[model.broadcasts[i].input].rank;
  }
  return word_count;
}

DLTensor make_default_view(const TensmithPort& port, const TensmithDefault& value) {
  return {.data = const_cast<void*>(value.data),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(port.rank),
          .dtype = get_storage_dtype(port),
          .shape = const_cast<int64_t*>(value.shape)};
}

}  // namespace

bool needs_adaptation(const TensmithModel& model, const DLTensor* const* inputs, int64_t count) {
  const int64_t required_count = count_required_inputs(model);
  if (count != model.input_count) return count >= required_count && count < model.input_count;
  for (int64_t i = required_count; i < count; ++i) {
    if (inputs[i] == nullptr) return true;
  }
  for (int64_t i = 0; i < model.vector_scalar_count; ++i) {
    if (is_unit_vector(inputs[model.vector_scalars[i]])) return true;
  }
  for (int64_t i = 0; i < model.broadcast_count; ++i) {
    if (get_broadcast_extent(model, model.broadcasts[i], inputs) != 1) return true;
  }
  return false;
}

AdaptedInputs::AdaptedInputs(const TensmithModel& model, const DLTensor* const* inputs,
                             int64_t count)
    : tensors_(model.input_count),
      pointers_(model.input_count),
      layouts_(count_layout_words(model)) {
  if (!is_allocated()) return;
  const int64_t required_count = count_required_inputs(model);
  for (int64_t i = 0; i < model.input_count; ++i) {
    pointers_[i] = &tensors_[i];
    if (i < count && inputs[i] != nullptr) {
      tensors_[i] = *inputs[i];
    } else if (i >= required_count) {
      tensors_[i] = make_default_view(model.inputs[i], model.defaults[i - required_count]);
    } else {
      pointers_[i] = nullptr;
    }
  }
  for (int64_t i = 0; i < model.vector_scalar_count; ++i) {
    const int64_t input = model.vector_scalars[i];
    if (is_unit_vector(pointers_[input])) tensors_[input].ndim = 0;
  }
  // The source of one rule may be the target of a later one. Each rule applies at most once.
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    int64_t* layout = layouts_.data();
    for (int64_t i = 0; i < model.broadcast_count; ++i) {
      const TensmithBroadcast& rule = model.broadcasts[i];
      if (const int64_t extent = get_broadcast_extent(model, rule, pointers_.data()); extent != 1) {
        broadcast_axis(rule, extent, layout);
        has_changed = true;
      }
      layout += 2 * model.inputs[rule.input].rank;
    }
  }
}

void AdaptedInputs::broadcast_axis(const TensmithBroadcast& rule, int64_t extent, int64_t* layout) {
  DLTensor& tensor = tensors_[rule.input];
  int64_t* strides = layout + tensor.ndim;
  uint64_t contiguous_stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    layout[axis] = tensor.shape[axis];
    strides[axis] =
        tensor.strides != nullptr ? tensor.strides[axis] : static_cast<int64_t>(contiguous_stride);
    contiguous_stride *= tensor.shape[axis];
  }
  layout[rule.axis] = extent;
  strides[rule.axis] = 0;
  tensor.shape = layout;
  tensor.strides = strides;
}

}  // namespace tensmith::runtime
