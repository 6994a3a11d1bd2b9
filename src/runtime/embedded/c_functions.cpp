// The functions of a model's C header. The compiler exports them under the module's name.
#include "runtime/core/input_rules.h"
#include "runtime/core/model_call.h"
#include "runtime/core/tensors.h"
#include "runtime/embedded/c_types.h"
#include "runtime/embedded/this_model.h"

namespace tensmith::runtime {
namespace {

class CApiCall final : public ModelCall {
 public:
  CApiCall(LoadedModel& session, TensmithOutput* outputs)
      : ModelCall(session), outputs_(outputs), owns_output_(session.model.output_count) {}

  bool run(const TensmithInput* inputs) {
    const TensmithModel& model = loaded_model().model;
    const int64_t input_count = count_required_inputs(model);
    if ((inputs == nullptr && input_count > 0) || (outputs_ == nullptr && model.output_count > 0)) {
      error.raise("TypeError") << "the inputs or outputs array is null";
      return false;
    }
    int64_t total_rank = 0;
    for (int64_t i = 0; i < input_count; ++i) total_rank += model.inputs[i].rank;
    const SmallBuffer<int64_t, 32> shapes(total_rank);
    const SmallBuffer<DLTensor> tensors(input_count);
    const SmallBuffer<const DLTensor*> pointers(input_count);
    if (!shapes.data() || !tensors.data() || !pointers.data() || !owns_output_.data()) return false;

    int64_t* shape = shapes.data();
    for (int64_t i = 0; i < input_count; shape += model.inputs[i++].rank) {
      if (!make_input_tensor(model.inputs[i], inputs[i], shape, tensors[i])) return false;
      pointers[i] = &tensors[i];
    }
    for (int64_t i = 0; i < model.output_count; ++i) {
      owns_output_[i] = outputs_[i].data == nullptr;
      outputs_[i].bytes = 0;
    }
    if (ModelCall::run(pointers.data(), input_count)) return true;
    for (int64_t i = 0; i < model.output_count; ++i) {
      if (!owns_output_[i]) continue;
      __builtin_free(outputs_[i].data);
      outputs_[i] = {.shape = outputs_[i].shape};
    }
    return false;
  }

 private:
  bool make_input_tensor(const TensmithPort& port, const TensmithInput& input, int64_t* shape,
                         DLTensor& tensor) {
    bool matches_static_shape = true;
    for (int64_t axis = 0; axis < port.rank; ++axis) {
      const int64_t static_size = port.shape[axis].size;
      if (input.shape == nullptr && static_size < 0) {
        write_port_name(error.raise("ValueError"), "input", port) << " needs a shape, since it is ";
        write_type(error, port);
        return false;
      }
      shape[axis] = input.shape != nullptr ? input.shape[axis] : static_size;
      matches_static_shape &= static_size < 0 ? shape[axis] >= 0 : shape[axis] == static_size;
    }
    tensor = {.data = const_cast<void*>(input.data),
              .device = {kDLCPU, 0},
              .ndim = static_cast<int>(port.rank),
              .dtype = get_storage_dtype(port),
              .shape = shape};
    // The core reports shape mismatches.
    const int64_t bytes = compute_byte_count(port, shape);
    if (!matches_static_shape || (bytes >= 0 && static_cast<size_t>(bytes) == input.bytes))
      return true;
    write_port_name(error.raise("ValueError"), "input", port)
        << " has " << static_cast<int64_t>(input.bytes) << " bytes, which is not the size of ";
    write_type(error, port, shape);
    return false;
  }

  void* allocate_output(int64_t output_index, const int64_t* shape) override {
    const TensmithPort& port = loaded_model().model.outputs[output_index];
    TensmithOutput& output = outputs_[output_index];
    output.bytes = compute_allocation_bytes(port, shape);
    for (int64_t axis = 0; output.shape != nullptr && axis < port.rank; ++axis)
      output.shape[axis] = shape[axis];
    if (owns_output_[output_index]) {
      output.capacity = output.bytes;
      output.data = allocate_aligned(output.bytes);
      if (output.data == nullptr) error.raise_out_of_memory(output.bytes);
      return output.data;
    }
    if (output.bytes <= output.capacity) return bind_output(output_index, shape, output.data);
    write_port_name(error.raise("ValueError"), "output", port) << " is ";
    write_type(error, port, shape)
        << " and requires " << static_cast<int64_t>(output.bytes) << " bytes, but its buffer has "
        << static_cast<int64_t>(output.capacity);
    return nullptr;
  }

  TensmithOutput* outputs_;
  SmallBuffer<bool> owns_output_;
};

void copy_error_message(const Error& error, TensmithMessage* message) {
  if (message != nullptr)
    __builtin_snprintf(message->text, sizeof message->text, "%s", error.message());
}

}  // namespace

extern "C" TensmithSession* tensmith_embedded_open(int threads, TensmithMessage* message) {
  Error error;
  TensmithSession* handle = TensmithSession::open(threads, error);
  if (handle == nullptr) copy_error_message(error, message);
  return handle;
}

extern "C" int tensmith_embedded_run(TensmithSession* handle, const TensmithInput* inputs,
                                     TensmithOutput* outputs, TensmithMessage* message) {
  if (handle == nullptr || handle->loaded_model.model.variants != tensmith_this_model.variants) {
    Error error;
    copy_error_message(error << "the session is null, or belongs to another model", message);
    return -1;
  }
  CApiCall call(handle->loaded_model, outputs);
  if (call.run(inputs)) return 0;
  copy_error_message(call.error, message);
  return -1;
}

extern "C" int tensmith_embedded_initialize_state(int state_index, void* data, size_t bytes,
                                                  TensmithMessage* message) {
  const TensmithModel& model = tensmith_this_model;
  Error error;
  if (state_index < 0 || state_index >= model.state_count) {
    copy_error_message(error << "state_index must be less than " << model.state_count << ", got "
                             << int64_t{state_index},
                       message);
    return -1;
  }
  const TensmithPort& port = model.inputs[model.states[state_index].input];
  int64_t expected_bytes = get_storage_dtype(port).bits / 8;
  bool is_static = true;
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    is_static &= port.shape[axis].size >= 0;
    expected_bytes *= port.shape[axis].size;
  }
  if ((is_static && bytes != static_cast<size_t>(expected_bytes)) ||
      (data == nullptr && bytes > 0)) {
    write_port_name(error, "state", port) << " is ";
    write_type(error, port) << ", but data is null or has " << static_cast<int64_t>(bytes)
                            << " bytes";
    copy_error_message(error, message);
    return -1;
  }
  if (bytes == 0) return 0;
  if (model.initial_states != nullptr && model.initial_states[state_index] != nullptr) {
    __builtin_memcpy(data, model.initial_states[state_index], bytes);
  } else {
    __builtin_memset(data, 0, bytes);
  }
  return 0;
}

extern "C" void tensmith_embedded_close(TensmithSession* handle) { delete handle; }

}  // namespace tensmith::runtime
