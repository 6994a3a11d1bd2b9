#include "runtime/model/resident_model.h"

namespace tensmith::runtime {

ResidentModel::ResidentModel(const TensmithModel& model, const DeviceContext& device)
    : device(device),
      pool(std::make_shared<MemoryPool>(device)),
      offloads(model, device.get_dl_device()) {
  const TensmithDeviceProgram& program = *model.device;
  for (const TensmithImages& images : std::span(program.modules, program.module_count)) {
    modules_.push_back(device.create_object<TensmithDeviceModule, &DeviceTable::load_module,
                                            &DeviceTable::unload_module>(&images));
  }
  std::map<std::string_view, TensmithDeviceKernel*> by_name;
  for (int64_t i = 0; i < model.variants[0].step_count; ++i) {
    const TensmithDeviceStep& step = program.steps[i];
    const char* name = model.variants[0].steps[i].kernel;
    TensmithDeviceKernel*& kernel = by_name[name];
    if (kernel == nullptr && !offloads.is_offloaded(i))
      device.call<&DeviceTable::find_kernel>(modules_[step.module].get(), name, &kernel);
    kernels.push_back(kernel);
    if (step.check_count > 0) bounds_checked_steps.push_back(i);
  }

  weights = device.create_object<void, &DeviceTable::allocate, &DeviceTable::release>(
      model.weight_bytes + 1);
  if (model.weight_bytes == 0) return;
  std::unique_ptr<CallContext> context = acquire_context();
  device.call<&DeviceTable::copy>(context->stream.get(), kTensmithToDevice, weights.get(),
                                  model.weights, model.weight_bytes);
  device.call<&DeviceTable::wait>(context->stream.get());
  release_context(std::move(context));
}

std::unique_ptr<CallContext> ResidentModel::acquire_context() {
  if (const std::lock_guard lock(mutex_); !idle_contexts_.empty()) {
    std::unique_ptr<CallContext> context = std::move(idle_contexts_.back());
    idle_contexts_.pop_back();
    return context;
  }
  auto context = std::make_unique<CallContext>(CallContext{LaunchQueue(device)});
  context->stream = device.create_object<TensmithStream, &DeviceTable::create_stream,
                                         &DeviceTable::destroy_stream>();
  context->status_on_host.resize(2 * bounds_checked_steps.size());
  if (!bounds_checked_steps.empty()) {
    context->status = device.create_object<void, &DeviceTable::allocate, &DeviceTable::release>(
        static_cast<int64_t>(std::span(context->status_on_host).size_bytes()));
  }
  return context;
}

void ResidentModel::release_context(std::unique_ptr<CallContext> context) {
  const std::lock_guard lock(mutex_);
  idle_contexts_.push_back(std::move(context));
}

}  // namespace tensmith::runtime
