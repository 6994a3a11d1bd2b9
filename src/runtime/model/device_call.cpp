#include "runtime/model/device_call.h"

#include <algorithm>
#include <chrono>

#include "runtime/core/input_rules.h"
#include "runtime/core/random_seed.h"
#include "runtime/core/tensors.h"
#include "runtime/core/throw_error.h"
#include "runtime/model/kernel_time.h"

namespace tensmith::runtime {
namespace {

// The width of the kernels' vector loads.
constexpr uintptr_t kAlignment = 16;
constexpr int64_t kMaxBlocks = 2'000'000'000;
constexpr DLTensor kNullTensor{.device = {kDLCPU, 0}};

bool is_on_host(const DLTensor& tensor) {
  return tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost;
}

}  // namespace

// Exceptions cannot unwind through generated code, so they are rethrown after it returns.
template <auto Method, typename... Parameters>
auto DeviceCall::dispatch_host_call(TensmithRun* call, Parameters... parameters) noexcept {
  DeviceCall& self = *static_cast<DeviceCall*>(call);
  using Result = decltype((self.*Method)(parameters...));
  try {
    return (self.*Method)(parameters...);
  } catch (...) {
    self.exception_ = std::current_exception();
    return Result();
  }
}

const TensmithHost DeviceCall::kHost = {
    .allocate_output = dispatch_host_call<&DeviceCall::allocate_output, int64_t, const int64_t*>,
    .allocate = dispatch_host_call<&DeviceCall::allocate, int64_t>,
    .release = dispatch_host_call<&DeviceCall::release, void*>,
    .launch = dispatch_host_call<&DeviceCall::launch, const TensmithLaunch*>,
    .fail = dispatch_host_call<&DeviceCall::throw_failure, int64_t, const char*, int64_t>,
    .copy = dispatch_host_call<&DeviceCall::copy_within_device, void*, const void*, int64_t>,
    .read = dispatch_host_call<&DeviceCall::copy_to_host, void*, const void*, int64_t>,
    .draw_random_seed = dispatch_host_call<&DeviceCall::draw_seed, int64_t*>,
};

DeviceCall::DeviceCall(const TensmithModel& model, ResidentModel& resident,
                       std::vector<KernelTime>* times)
    : TensmithRun{&kHost},
      model_(model),
      resident_(resident),
      device_(resident.device),
      scope_(device_),
      context_(resident.acquire_context()),
      stream_(context_->stream.get()),
      sizes_(model.size_count, -1),
      outputs_(model.output_count),
      times_(times) {}

DeviceCall::~DeviceCall() {
  // After a failure, no pending work may write to host memory or to the context's status buffer.
  context_->queue.discard();
  if (uses_host_memory_ || has_unread_checks_) {
    context_->status_is_clear = false;
    try {
      device_.call<&DeviceTable::wait>(stream_);
    } catch (const ffi::Error&) {  // NOLINT(bugprone-empty-catch): an earlier error is propagating.
    }
  }
  for (Output& output : outputs_) {
    if (output.block.memory) in_use_.push_back(std::move(output.block));
  }
  // Released in reverse, so that the next call gets the same addresses.
  for (auto* blocks : {&in_use_, &released_}) {
    for (auto block = blocks->rbegin(); block != blocks->rend(); ++block)
      resident_.pool->release(std::move(*block));
  }
  resident_.release_context(std::move(context_));
}

bool DeviceCall::is_on_device(const DLTensor& tensor) const {
  return ffi::same_device(tensor.device, device_.get_dl_device());
}

// The core's dtype and shape checks accept only host tensors.
DLTensor DeviceCall::make_host_view(const char* role, const TensmithPort& port,
                                    const DLTensor& tensor) const {
  Error error;
  if (!is_on_host(tensor) && !is_on_device(tensor)) {
    write_port_name(error.raise("ValueError"), role, port) << " is on " << tensor.device;
    if (device_.table().dlpack_type == 0)
      throw_error(error << ", but a model for " << device_.table().name << " requires CPU tensors");
    throw_error(error << ", but the model runs on " << device_.get_dl_device());
  }
  if (is_on_device(tensor) && !has_contiguous_strides(tensor)) {
    throw_error(write_port_name(error.raise("ValueError"), role, port)
                << " is on " << tensor.device << ", and so must be contiguous");
  }
  DLTensor view = tensor;
  view.device = {kDLCPU, 0};
  return view;
}

void DeviceCall::run(Model::Inputs inputs) {
  if (needs_adaptation(model_, inputs.data(), std::ssize(inputs))) {
    const AdaptedInputs adapted(model_, inputs.data(), std::ssize(inputs));
    if (adapted.data() == nullptr) throw std::bad_alloc();
    run({adapted.data(), static_cast<size_t>(model_.input_count)});
    return;
  }
  Error error;
  if (!check_input_count(model_, std::ssize(inputs), error)) throw_error(error);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensmithPort& port = model_.inputs[i];
    const DLTensor tensor =
        inputs[i] != nullptr ? make_host_view("input", port, *inputs[i]) : kNullTensor;
    if (!check_input(port, inputs[i] != nullptr ? &tensor : nullptr, sizes_.data(), error))
      throw_error(error);
    has_device_inputs_ |= is_on_device(*inputs[i]);
  }
  if (has_device_inputs_)
    stream_ = static_cast<TensmithStream*>(ffi::current_stream(device_.get_dl_device()));
  device_.call<&DeviceTable::identify>(stream_, &stream_id_);

  if (context_->status && !context_->status_is_clear) {
    std::ranges::fill(context_->status_on_host, 0);
    enqueue_copy(kTensmithToDevice, context_->status.get(), context_->status_on_host.data(),
                 std::ssize(std::as_bytes(std::span(context_->status_on_host))));
    synchronize_stream();
    context_->status_is_clear = true;
  }
  std::vector<const void*> data(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) data[i] = upload_input(model_.inputs[i], *inputs[i]);
  model_.variants[0].run(this, data.data(), sizes_.data(), resident_.weights.get());
  if (exception_) std::rethrow_exception(exception_);
  context_->queue.flush(stream_);
}

const void* DeviceCall::upload_input(const TensmithPort& port, const DLTensor& tensor) {
  const int64_t bytes = compute_allocation_bytes(port, tensor.shape);
  const void* source = get_data_pointer(tensor);
  if (is_on_device(tensor) && reinterpret_cast<uintptr_t>(source) % kAlignment == 0) return source;
  void* destination = allocate(bytes);
  if (!has_contiguous_strides(tensor)) {
    const ffi::Tensor& contiguous = host_tensors_.emplace_back(
        ffi::Tensor::empty({tensor.shape, static_cast<size_t>(tensor.ndim)}, tensor.dtype));
    copy_to_contiguous(tensor, contiguous->data);
    source = contiguous->data;
  }
  enqueue_copy(is_on_device(tensor) ? kTensmithWithinDevice : kTensmithToDevice, destination,
               source, bytes);
  return destination;
}

ffi::Tensor DeviceCall::take_output(int64_t output) {
  auto& [block, shape, bytes] = outputs_[output];
  const DLDataType dtype = get_storage_dtype(model_.outputs[output]);
  if (!has_device_inputs_) {
    const ffi::Tensor& tensor = host_tensors_.emplace_back(ffi::Tensor::empty(shape, dtype));
    enqueue_copy(kTensmithToHost, tensor->data, block.memory.get(), bytes);
    return tensor;
  }
  const DLTensor tensor{.data = block.memory.get(),
                        .device = device_.get_dl_device(),
                        .ndim = static_cast<int>(shape.size()),
                        .dtype = dtype,
                        .shape = shape.data()};
  return wrap_pooled_block(resident_.pool, std::move(block), tensor);
}

void DeviceCall::copy_output(int64_t output, const DLTensor* destination) {
  const auto& [block, shape, bytes] = outputs_[output];
  const TensmithPort& port = model_.outputs[output];
  const DLTensor tensor =
      destination != nullptr ? make_host_view("output", port, *destination) : kNullTensor;
  if (Error error;
      !check_output(port, destination != nullptr ? &tensor : nullptr, shape.data(), error))
    throw_error(error);
  enqueue_copy(is_on_device(*destination) ? kTensmithWithinDevice : kTensmithToHost,
               get_data_pointer(*destination), block.memory.get(), bytes);
}

void DeviceCall::finish() {
  if (uses_host_memory_ || has_unread_checks_ || !has_device_inputs_ || times_ != nullptr)
    synchronize_stream();
  for (const auto& event : events_)
    device_.call<&DeviceTable::seconds_between>(events_[0].get(), event.get(),
                                                &timestamps_.emplace_back());
  for (size_t i = 0; i < timestamps_.size() / 2; ++i) {
    (*times_)[i].start = timestamps_[2 * i] - timestamps_[0];
    (*times_)[i].seconds = timestamps_[2 * i + 1] - timestamps_[2 * i];
  }
}

void DeviceCall::enqueue_copy(TensmithCopy direction, void* destination, const void* source,
                              int64_t bytes) {
  if (bytes == 0) return;
  context_->queue.flush(stream_);
  uses_host_memory_ |= direction != kTensmithWithinDevice;
  device_.call<&DeviceTable::copy>(stream_, direction, destination, source, bytes);
}

// Kernels substitute 0 for an out-of-range index, so reporting can be deferred until now.
void DeviceCall::synchronize_stream() {
  std::vector<int64_t>& status = context_->status_on_host;
  if (has_unread_checks_) {
    enqueue_copy(kTensmithToHost, status.data(), context_->status.get(),
                 std::ssize(std::as_bytes(std::span(status))));
  }
  device_.call<&DeviceTable::wait>(stream_);
  uses_host_memory_ = false;
  if (!std::exchange(has_unread_checks_, false)) return;
  for (size_t i = 0; i < resident_.bounds_checked_steps.size(); ++i) {
    if (status[2 * i] == 0) continue;
    context_->status_is_clear = false;
    const TensmithDeviceStep& step = model_.device->steps[resident_.bounds_checked_steps[i]];
    throw_failure(kTensmithBadIndex, step.checks[status[2 * i] - 1], status[2 * i + 1]);
  }
}

void* DeviceCall::allocate_output(int64_t output, const int64_t* shape) {
  const TensmithPort& port = model_.outputs[output];
  const int64_t bytes = compute_allocation_bytes(port, shape);
  outputs_[output] = {
      resident_.pool->acquire(bytes, stream_id_), {shape, shape + port.rank}, bytes};
  return outputs_[output].block.memory.get();
}

void* DeviceCall::allocate(int64_t bytes) {
  const auto reusable = std::ranges::find(released_, MemoryPool::round_to_size_class(bytes),
                                          &MemoryPool::Block::bytes);
  if (reusable == released_.end())
    return in_use_.emplace_back(resident_.pool->acquire(bytes, stream_id_)).memory.get();
  in_use_.push_back(std::move(*reusable));
  released_.erase(reusable);
  return in_use_.back().memory.get();
}

void DeviceCall::release(void* memory) {
  const auto block = std::ranges::find(in_use_, memory, [](auto& b) { return b.memory.get(); });
  if (block == in_use_.end()) return;
  released_.push_back(std::move(*block));
  in_use_.erase(block);
}

void* DeviceCall::get_scratch(int64_t bytes) {
  if (scratch_.data() == nullptr || bytes > std::ssize(scratch_)) {
    release(scratch_.data());
    scratch_ = {static_cast<char*>(allocate(bytes)), static_cast<size_t>(bytes)};
  }
  return scratch_.data();
}

int64_t DeviceCall::launch(const TensmithLaunch* launch) {
  if (launch->tasks <= 0) return 1;
  if (times_ == nullptr) {
    enqueue_launch(*launch);
    return 1;
  }
  record_timestamp();
  enqueue_launch(*launch);
  record_timestamp();
  times_->push_back(create_kernel_time(model_, model_.variants[0], *launch, 0, 0));
  return 1;
}

void DeviceCall::record_timestamp() {
  context_->queue.flush(stream_);
  if (device_.table().record_event != nullptr) {
    events_.push_back(device_.record_event(stream_));
    return;
  }
  device_.call<&DeviceTable::wait>(stream_);
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  timestamps_.push_back(now.count());
}

void DeviceCall::enqueue_launch(const TensmithLaunch& launch) {
  if (resident_.offloads.is_offloaded(launch.step)) {
    context_->queue.flush(stream_);
    const ffi::StreamScope stream_scope(device_.get_dl_device(), stream_);
    resident_.offloads.run(launch, *this);
    for (; !step_allocations_.empty(); step_allocations_.pop_back())
      release(step_allocations_.back());
    return;
  }
  const TensmithDeviceStep& step = model_.device->steps[launch.step];
  int64_t scratch_bytes = 0;
  if (launch.tasks > kMaxBlocks ||
      __builtin_mul_overflow(launch.tasks, launch.scratch_bytes, &scratch_bytes)) {
    throw_failure(kTensmithBadSizes, "a tensor is too large for one launch on a device", 0);
  }
  const auto* words = static_cast<const int64_t*>(launch.arguments);
  arguments_.assign(words, words + step.size_count + step.pointer_count);
  if (step.has_scratch != 0)
    arguments_.push_back(reinterpret_cast<int64_t>(get_scratch(scratch_bytes)));
  if (step.check_count > 0) {
    const auto& steps = resident_.bounds_checked_steps;
    const int64_t slot = std::ranges::lower_bound(steps, launch.step) - steps.begin();
    arguments_[step.size_count + step.status_pointer] =
        reinterpret_cast<int64_t>(static_cast<int64_t*>(context_->status.get()) + 2 * slot);
    has_unread_checks_ = true;
  }
  // A graph is keyed by its launches' sizes, so one that contained the seed would never be
  // replayed.
  const bool takes_seed =
      random_seed_ && std::count(words, words + step.size_count, *random_seed_) > 0;
  if (takes_seed) context_->queue.flush(stream_);
  context_->queue.add({.kernel = resident_.kernels[launch.step],
                       .blocks = launch.tasks,
                       .threads = step.threads,
                       .size_count = step.size_count,
                       .address_count = std::ssize(arguments_) - step.size_count,
                       .arguments = arguments_.data(),
                       .scratch_bytes = step.has_scratch != 0 ? 0 : launch.scratch_bytes});
  if (takes_seed) context_->queue.flush(stream_);
}

void DeviceCall::throw_failure(int64_t failure, const char* message, int64_t value) {
  Error error;
  describe_failure(model_, sizes_.data(), failure, message, value, error);
  throw_error(error);
}

int64_t DeviceCall::copy_within_device(void* destination, const void* source, int64_t bytes) {
  enqueue_copy(kTensmithWithinDevice, destination, source, bytes);
  return 1;
}

int64_t DeviceCall::copy_to_host(void* destination, const void* source, int64_t bytes) {
  poller_.poll();  // Each iteration of a loop reads its condition.
  // Uses a staging buffer: `destination` may be freed while the copy is in flight if this throws.
  const ffi::Tensor value = ffi::Tensor::empty({bytes}, {kDLUInt, 8, 1});
  host_tensors_.push_back(value);
  enqueue_copy(kTensmithToHost, value->data, source, bytes);
  synchronize_stream();
  host_tensors_.clear();
  std::copy_n(static_cast<const char*>(value->data), bytes, static_cast<char*>(destination));
  return 1;
}

int64_t DeviceCall::draw_seed(int64_t* seed) {
  if (Error error; !draw_random_seed(seed, error)) throw_error(error);
  random_seed_ = *seed;
  return 1;
}

}  // namespace tensmith::runtime
