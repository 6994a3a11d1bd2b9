#include <tensmith/runtime.h>

#include <algorithm>
#include <optional>

#include "library_file.h"
#include "runtime/core/checksums.h"
#include "runtime/core/cpu.h"
#include "runtime/core/input_rules.h"
#include "runtime/core/tensors.h"
#include "runtime/core/throw_error.h"
#include "runtime/loader/library.h"
#include "runtime/loader/shared_pools.h"
#include "runtime/model/cpu_call.h"
#include "runtime/model/device_model.h"
#include "runtime/model/offloads.h"

namespace tensmith {

struct Model::State {
  State(const std::string& path, int threads, bool verify)
      : library(runtime::open_model_library(path, verify)),
        pool(runtime::get_shared_pool(threads)) {}

  std::shared_ptr<const TensmithModel> library;
  std::shared_ptr<runtime::ThreadPool> pool;
  runtime::LoadedModel loaded_model{*pool};
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> optional_inputs;
  std::vector<TensorSpec> outputs;
  std::vector<StateBinding> states;
  std::optional<runtime::DeviceModel> device;
  std::optional<runtime::Offloads> offloads;  // CPU only; see ResidentModel for devices.

  void dispatch_call(Inputs args, std::span<ffi::Tensor> results, std::vector<KernelTime>* times) {
    device ? device->run(args, results, times)
           : runtime::call_model(loaded_model, args, results, times);
  }
};

namespace {

std::vector<TensorSpec> make_tensor_specs(const TensmithPort* ports, int64_t count) {
  std::vector<TensorSpec> specs;
  for (const TensmithPort& port : std::span(ports, count)) {
    TensorSpec& spec = specs.emplace_back(TensorSpec{port.name, runtime::get_port_dtype(port)});
    for (const TensmithDimension& dimension : std::span(port.shape, port.rank)) {
      spec.shape.push_back({dimension.size, dimension.text});
    }
  }
  return specs;
}

void check_output_count(size_t expected, size_t actual) {
  if (actual == expected) return;
  throw ffi::Error(
      "TypeError",
      "the model has " + std::to_string(expected) + " output(s), got " + std::to_string(actual),
      {});
}

}  // namespace

Model Model::load(const std::string& path, int threads, int device_index) {
  return load(path, {.threads = threads, .device_index = device_index});
}

Model Model::load(const std::string& path, const LoadOptions& options) {
  runtime::Error error;
  const int threads = runtime::ThreadPool::resolve_thread_count(options.threads, error);
  if (threads == 0) runtime::throw_error(error);
  const bool verify = options.verify && runtime::are_checksums_enabled();
  auto state = std::make_shared<State>(path, threads, verify);
  if (!state->loaded_model.initialize(*state->library, verify, error))
    throw ffi::LoadError(error.kind(), path, error.message());
  const TensmithModel& model = state->loaded_model.model;
  try {
    if (model.device != nullptr) {
      state->device.emplace(model, options.device_index);
    } else if (model.offload_count > 0) {
      state->loaded_model.offloads = &state->offloads.emplace(model, DLDevice{kDLCPU, 0});
    }
  } catch (const ffi::Error& reason) {
    throw ffi::LoadError(reason.kind(), path, reason.message());
  }
  const int64_t required_count = runtime::count_required_inputs(model);
  state->inputs = make_tensor_specs(model.inputs, required_count);
  state->optional_inputs = make_tensor_specs(model.inputs + required_count, model.default_count);
  state->outputs = make_tensor_specs(model.outputs, model.output_count);
  for (const auto& [input, output, is_append_only] : std::span(model.states, model.state_count))
    state->states.push_back(
        {static_cast<size_t>(input), static_cast<size_t>(output), is_append_only != 0});
  return Model(std::move(state));
}

int Model::default_threads() { return runtime::count_available_cores(); }

const std::vector<TensorSpec>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorSpec>& Model::optional_inputs() const { return state_->optional_inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return state_->outputs; }
const std::vector<StateBinding>& Model::states() const { return state_->states; }

const void* Model::get_initial_state(size_t state_index) const {
  if (state_index >= state_->states.size())
    throw ffi::Error("IndexError",
                     "state index " + std::to_string(state_index) + " is out of range", {});
  const void* const* values = state_->loaded_model.model.initial_states;
  return values != nullptr ? values[state_index] : nullptr;
}

std::vector<int64_t> Model::get_zero_offset_inputs() const {
  const TensmithModel& model = state_->loaded_model.model;
  std::vector<int64_t> indices;
  for (int64_t i = 0; model.input_layouts != nullptr && i < model.input_count; ++i) {
    if (model.input_layouts[i] == kTensmithContiguousAtStorageStart) indices.push_back(i);
  }
  return indices;
}

std::vector<std::string> Model::get_backends() const {
  const TensmithModel& model = state_->loaded_model.model;
  std::vector<std::string> names;
  for (const TensmithOffload& offload : std::span(model.offloads, model.offload_count)) {
    if (!runtime::is_op_name(offload.backend) && std::ranges::count(names, offload.backend) == 0)
      names.emplace_back(offload.backend);
  }
  return names;
}

std::string Model::name() const { return state_->loaded_model.model.name; }
std::string Model::target() const { return state_->loaded_model.model.target; }
std::string Model::c_header() const { return state_->loaded_model.model.c_header; }
bool Model::has_independent_rows() const {
  return state_->loaded_model.model.has_independent_rows != 0;
}
int Model::threads() const { return state_->pool->thread_count(); }

bool Model::is_brief() const {
  constexpr int64_t kMaxShortCallCycles = 50000;
  const int64_t cycles = state_->loaded_model.variant->cycles;
  return cycles >= 0 && cycles <= kMaxShortCallCycles;
}

void Model::run(Inputs inputs, std::span<ffi::Tensor> outputs) const {
  check_output_count(state_->outputs.size(), outputs.size());
  state_->dispatch_call(inputs, outputs, nullptr);
}

std::vector<ffi::Tensor> Model::run(Inputs inputs) const {
  std::vector<ffi::Tensor> outputs(state_->outputs.size());
  run(inputs, outputs);
  return outputs;
}

void Model::run_into(Inputs inputs, Outputs outputs) const {
  check_output_count(state_->outputs.size(), outputs.size());
  if (state_->device) {
    state_->device->run(inputs, outputs);
  } else {
    runtime::call_model(state_->loaded_model, inputs, outputs);
  }
}

void Model::run_into(Inputs inputs, const OutputAllocator& allocate) const {
  state_->device ? state_->device->run(inputs, allocate)
                 : runtime::call_model(state_->loaded_model, inputs, allocate);
}

std::vector<KernelTime> Model::profile(Inputs inputs) const {
  std::vector<ffi::Tensor> outputs(state_->outputs.size());
  std::vector<KernelTime> times;
  times.reserve(state_->loaded_model.variant->step_count);
  state_->dispatch_call(inputs, outputs, &times);
  return times;
}

}  // namespace tensmith
