#include "runtime/core/model_call.h"

#include "runtime/core/input_rules.h"
#include "runtime/core/random_seed.h"
#include "runtime/core/tensors.h"

namespace tensmith::runtime {

const TensmithHost ModelCall::kHost = {
    .allocate_output =
        [](TensmithRun* call, int64_t output, const int64_t* shape) {
          return static_cast<ModelCall*>(call)->allocate_output(output, shape);
        },
    .allocate = [](TensmithRun* call,
                   int64_t bytes) { return static_cast<ModelCall*>(call)->allocate(bytes); },
    .release = [](TensmithRun* call,
                  void* memory) { static_cast<ModelCall*>(call)->release(memory); },
    .launch = [](TensmithRun* call, const TensmithLaunch* launch) -> int64_t {
      return static_cast<ModelCall*>(call)->launch(*launch) ? 1 : 0;
    },
    .fail =
        [](TensmithRun* call, int64_t failure, const char* message, int64_t value) {
          static_cast<ModelCall*>(call)->record_failure(failure, message, value);
        },
    .draw_random_seed = [](TensmithRun* call, int64_t* seed) -> int64_t {
      return draw_random_seed(seed, static_cast<ModelCall*>(call)->error) ? 1 : 0;
    },
};

bool ModelCall::run(const DLTensor* const* inputs, int64_t count) {
  const TensmithModel& model = loaded_model_.model;
  if (has_input_rules(model) && needs_adaptation(model, inputs, count)) {
    // The adapted inputs need no further adaptation.
    const AdaptedInputs adapted(model, inputs, count);
    return adapted.data() != nullptr && run(adapted.data(), model.input_count);
  }
  if (count != model.input_count) return check_input_count(model, count, error);
  const SmallBuffer<const void*> data(count);
  const SmallBuffer<int64_t> sizes(model.size_count);
  const SmallBuffer<ByteRange> output_ranges(model.output_count);
  if (data.data() == nullptr || sizes.data() == nullptr || output_ranges.data() == nullptr)
    return false;
  for (int64_t i = 0; i < model.size_count; ++i) sizes[i] = -1;
  for (int64_t i = 0; i < model.output_count; ++i) output_ranges[i] = {};
  for (int64_t i = 0; i < count; ++i) {
    if (!check_input(model.inputs[i], inputs[i], sizes.data(), error)) return false;
    if (has_contiguous_strides(*inputs[i])) {
      data[i] = get_data_pointer(*inputs[i]);
      continue;
    }
    if (model.input_layouts != nullptr && model.input_layouts[i] != kTensmithAnyLayout) {
      write_port_name(error.raise("ValueError"), "input", model.inputs[i])
          << " must be contiguous, because the model reads it with as_strided";
      return false;
    }
    data[i] = make_contiguous_copy(model.inputs[i], *inputs[i]);
    if (data[i] == nullptr) return false;
  }
  inputs_ = inputs;
  sizes_ = sizes.data();
  output_ranges_ = output_ranges.data();
  return loaded_model_.variant->run(this, data.data(), sizes_, model.weights) == 0;
}

const void* ModelCall::make_contiguous_copy(const TensmithPort& port, const DLTensor& tensor) {
  void* copy = allocate(compute_allocation_bytes(port, tensor.shape));
  if (copy != nullptr) copy_to_contiguous(tensor, copy);
  return copy;
}

void* ModelCall::bind_output(int64_t output, const int64_t* shape, const DLTensor* tensor) {
  if (!check_output(loaded_model_.model.outputs[output], tensor, shape, error)) return nullptr;
  return bind_output(output, shape, get_data_pointer(*tensor));
}

void* ModelCall::bind_output(int64_t output, const int64_t* shape, void* memory) {
  const TensmithModel& model = loaded_model_.model;
  const TensmithPort& port = model.outputs[output];
  const ByteRange range{static_cast<const char*>(memory), compute_byte_count(port, shape)};
  if (range.bytes == 0) return this;  // Nothing is written, but null would mean failure.
  if (memory == nullptr) {
    write_port_name(error.raise("ValueError"), "output", port) << " has no data";
    return nullptr;
  }
  auto report_overlap = [&](const ByteRange& other, const char* role,
                            const TensmithPort& other_port) {
    if (other.bytes == 0 || range.start >= other.start + other.bytes ||
        other.start >= range.start + range.bytes)
      return false;
    write_port_name(error.raise("ValueError"), "output", port) << " shares memory with ";
    write_port_name(error, role, other_port);
    return true;
  };
  int64_t append_source_index = -1;
  for (int64_t i = 0; i < model.state_count; ++i) {
    const TensmithState& state = model.states[i];
    if (state.output == output && state.grows != 0) append_source_index = state.input;
  }
  for (int64_t i = 0; i < model.input_count; ++i) {
    const DLTensor& input = *inputs_[i];
    if (get_data_pointer(input) >= range.start + range.bytes) continue;
    if (i == append_source_index && get_data_pointer(input) == range.start) continue;
    if (has_contiguous_strides(input) &&
        report_overlap({get_data_pointer(input), compute_byte_count(model.inputs[i], input.shape)},
                       "input", model.inputs[i]))
      return nullptr;
  }
  for (int64_t i = 0; i < model.output_count; ++i) {
    if (report_overlap(output_ranges_[i], "output", model.outputs[i])) return nullptr;
  }
  output_ranges_[output] = range;
  return memory;
}

void* ModelCall::allocate(int64_t bytes) {
  if (arena_ == nullptr) arena_ = loaded_model_.arenas.acquire();
  void* memory = arena_ != nullptr ? arena_->allocate(bytes) : nullptr;
  if (memory == nullptr) error.raise_out_of_memory(bytes);
  return memory;
}

void ModelCall::release(void* memory) {
  if (memory != nullptr) arena_->release(memory);
}

bool ModelCall::grow_scratch(int64_t bytes_per_thread) {
  int64_t total = 0;
  if (__builtin_mul_overflow(bytes_per_thread, loaded_model_.pool.thread_count(), &total))
    total = INT64_MAX;
  release(scratch_.start);
  scratch_ = {static_cast<char*>(allocate(total)), bytes_per_thread};
  return scratch_.start != nullptr;
}

bool ModelCall::run_kernel(const TensmithLaunch& launch, WaitObserver* observer) {
  if (launch.scratch_bytes > scratch_.bytes_per_thread && !grow_scratch(launch.scratch_bytes))
    return false;
  if (should_parallelize(launch, loaded_model_.pool.thread_count())) {
    lease_.run(launch, scratch_, observer);
  } else if (launch.tasks > 0) {
    launch.kernel(launch.arguments, 0, launch.tasks, scratch_.start);
  }
  return true;
}

void ModelCall::record_failure(int64_t failure, const char* message, int64_t value) {
  describe_failure(loaded_model_.model, sizes_, failure, message, value, error);
}

}  // namespace tensmith::runtime
