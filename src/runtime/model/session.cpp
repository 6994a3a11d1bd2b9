#include <tensmith/session.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/core/tensors.h"

namespace tensmith {
namespace {

[[noreturn]] void throw_session_error(const char* kind, const std::string& message) {
  throw ffi::Error(kind, message, {});
}

// One state tensor, stored in a buffer whose capacity may exceed its size.
struct StateBuffer {
  ffi::Tensor memory;
  std::vector<int64_t> shape;
  DLDataType dtype{};

  int64_t compute_bytes() const {
    int64_t count = dtype.bits / 8;
    for (const int64_t extent : shape) count *= extent;
    return count;
  }
  void allocate(int64_t capacity) { memory = ffi::Tensor::empty({capacity}, {kDLUInt, 8, 1}); }
  DLTensor make_view() {
    return {.data = memory->data,
            .device = {kDLCPU, 0},
            .ndim = static_cast<int>(shape.size()),
            .dtype = dtype,
            .shape = shape.data()};
  }
};

int64_t resolve_dimension(const Dimension& expected, const std::vector<TensorSpec>& specs,
                          const std::vector<const DLTensor*>& inputs) {
  for (size_t i = 0; expected.size < 0 && i < specs.size(); ++i) {
    const std::vector<Dimension>& shape = specs[i].shape;
    if (inputs[i] == nullptr || inputs[i]->ndim != std::ssize(shape)) continue;
    const auto it = std::ranges::find(shape, expected.text, &Dimension::text);
    if (it != shape.end()) return std::max<int64_t>(inputs[i]->shape[it - shape.begin()], 0);
  }
  return std::max<int64_t>(expected.size, 0);
}

}  // namespace

struct Session::Shared {
  explicit Shared(Model loaded) : model(std::move(loaded)), states(model.states().size()) {}

  std::optional<StateBuffer>& get_state_slot(size_t state_index) {
    if (state_index >= states.size())
      throw_session_error("IndexError",
                          "state index " + std::to_string(state_index) + " is out of range");
    return states[state_index];
  }
  const TensorSpec& get_state_spec(size_t state_index) const {
    return model.inputs()[model.states()[state_index].input];
  }

  StateBuffer create_initial_state(size_t state_index,
                                   const std::vector<const DLTensor*>& inputs) const {
    StateBuffer buffer{.dtype = storage_dtype(get_state_spec(state_index).dtype)};
    for (const Dimension& dimension : get_state_spec(state_index).shape)
      buffer.shape.push_back(resolve_dimension(dimension, model.inputs(), inputs));
    if (model.states()[state_index].grows) buffer.shape[0] = 0;
    buffer.allocate(buffer.compute_bytes());
    if (const void* initial_value = model.get_initial_state(state_index)) {
      std::memcpy(buffer.memory->data, initial_value, buffer.compute_bytes());
    } else {
      std::memset(buffer.memory->data, 0, buffer.compute_bytes());
    }
    return buffer;
  }

  const Model model;
  std::vector<std::optional<StateBuffer>> states;
  // A signal handler runs on the thread of the call that it interrupts, and may read the state.
  std::recursive_mutex mutex;
  bool is_updating = false;

  class UpdateLock : runtime::NonCopyable {
   public:
    explicit UpdateLock(Shared& shared) : lock_(shared.mutex), is_updating_(shared.is_updating) {
      if (std::exchange(is_updating_, true))
        throw_session_error("RuntimeError",
                            "a session cannot be run or changed from within one of its calls");
    }
    ~UpdateLock() { is_updating_ = false; }

   private:
    std::lock_guard<std::recursive_mutex> lock_;
    bool& is_updating_;
  };
};

Session::Session(Model model) : shared_(std::make_shared<Shared>(std::move(model))) {}

std::vector<ffi::Tensor> Session::run(Model::Inputs inputs) const {
  const Shared::UpdateLock lock(*shared_);
  const Model& model = shared_->model;
  const std::vector<StateBinding>& bindings = model.states();
  if (const size_t expected = model.inputs().size() - bindings.size(); inputs.size() != expected) {
    throw_session_error("TypeError", "the session takes " + std::to_string(expected) +
                                         " input(s), got " + std::to_string(inputs.size()));
  }
  std::vector<const DLTensor*> model_inputs(inputs.begin(), inputs.end());
  for (const StateBinding& binding : bindings)
    model_inputs.insert(model_inputs.begin() + static_cast<int64_t>(binding.input), nullptr);

  // The views point into `old_states`, so new shapes are written to `new_states`.
  std::vector<StateBuffer> old_states(bindings.size());
  std::vector<StateBuffer> new_states(bindings.size());
  std::vector<DLTensor> views(bindings.size());
  auto bind_state = [&](size_t i, StateBuffer buffer) {
    old_states[i] = std::move(buffer);
    views[i] = old_states[i].make_view();
    model_inputs[bindings[i].input] = &views[i];
  };
  for (size_t i = 0; i < bindings.size(); ++i) {
    if (const std::optional<StateBuffer>& buffer = shared_->states[i]) bind_state(i, *buffer);
  }
  for (size_t i = 0; i < bindings.size(); ++i) {
    if (!shared_->states[i]) bind_state(i, shared_->create_initial_state(i, model_inputs));
  }

  std::vector<ffi::Tensor> outputs(model.outputs().size());
  model.run_into(model_inputs, [&](size_t output, std::span<const int64_t> shape) {
    const DLDataType dtype = storage_dtype(model.outputs()[output].dtype);
    const auto binding = std::ranges::find(bindings, output, &StateBinding::output);
    if (binding == bindings.end())
      return (outputs[output] = ffi::Tensor::empty(shape, dtype))->data;
    const auto state_index = binding - bindings.begin();
    StateBuffer& next = new_states[state_index] = {
        old_states[state_index].memory, {shape.begin(), shape.end()}, dtype};
    // Doubling the capacity makes appends amortized constant time.
    if (!binding->grows || next.compute_bytes() > next.memory.size())
      next.allocate(binding->grows ? 2 * std::min(next.compute_bytes(), INT64_MAX / 2)
                                   : next.compute_bytes());
    return next.memory->data;
  });
  std::ranges::move(new_states, shared_->states.begin());

  std::vector<ffi::Tensor> results;
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (std::ranges::count(bindings, output, &StateBinding::output) == 0)
      results.push_back(std::move(outputs[output]));
  }
  return results;
}

ffi::Tensor Session::state(size_t state_index) const {
  const std::lock_guard lock(shared_->mutex);
  std::optional<StateBuffer>& buffer = shared_->get_state_slot(state_index);
  if (!buffer) {
    auto is_dynamic = [](const Dimension& dimension) { return dimension.size < 0; };
    if (std::ranges::any_of(shared_->get_state_spec(state_index).shape, is_dynamic))
      throw_session_error("ValueError", "the session has no state until it has run");
    buffer = shared_->create_initial_state(state_index, {});
  }
  ffi::Tensor copy = ffi::Tensor::empty(buffer->shape, buffer->dtype);
  std::memcpy(copy->data, buffer->memory->data, buffer->compute_bytes());
  return copy;
}

void Session::set_state(size_t state_index, const DLTensor& tensor) const {
  const Shared::UpdateLock lock(*shared_);
  std::optional<StateBuffer>& slot = shared_->get_state_slot(state_index);
  const TensorSpec& spec = shared_->get_state_spec(state_index);
  const DLDataType dtype = storage_dtype(spec.dtype);
  if (std::memcmp(&tensor.dtype, &dtype, sizeof dtype) != 0 ||
      tensor.ndim != std::ssize(spec.shape) || tensor.device.device_type != kDLCPU) {
    throw_session_error("TypeError", "the state \"" + spec.name + "\" must be " +
                                         ffi::dtype_name(spec.dtype) + " of rank " +
                                         std::to_string(spec.shape.size()) + " on the CPU");
  }
  StateBuffer buffer{.shape = {tensor.shape, tensor.shape + tensor.ndim}, .dtype = dtype};
  buffer.allocate(buffer.compute_bytes());
  if (runtime::has_contiguous_strides(tensor)) {
    std::copy_n(runtime::get_data_pointer(tensor), buffer.compute_bytes(),
                static_cast<char*>(buffer.memory->data));
  } else {
    runtime::copy_to_contiguous(tensor, buffer.memory->data);
  }
  slot = std::move(buffer);
}

void Session::truncate(int64_t rows) const {
  const Shared::UpdateLock lock(*shared_);
  for (size_t i = 0; i < shared_->states.size(); ++i) {
    const std::string name = "the state \"" + shared_->get_state_spec(i).name + "\" ";
    if (!shared_->model.states()[i].grows)
      throw_session_error("ValueError", name + "is not append-only, so it cannot be truncated");
    const std::optional<StateBuffer>& buffer = shared_->states[i];
    if (const int64_t row_count = buffer ? buffer->shape[0] : 0; rows < 0 || rows > row_count) {
      throw_session_error("ValueError", name + "has " + std::to_string(row_count) +
                                            " row(s), so it cannot be truncated to " +
                                            std::to_string(rows));
    }
  }
  for (std::optional<StateBuffer>& buffer : shared_->states) {
    if (buffer) buffer->shape[0] = rows;
  }
}

void Session::reset() const {
  const std::lock_guard lock(shared_->mutex);
  std::ranges::fill(shared_->states, std::nullopt);
}

}  // namespace tensmith
