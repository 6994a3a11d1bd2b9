// Two devices emulated on CPU threads, each with a memory arena and asynchronous streams.
#include <tensmith/backend.h>
#include <tensmith/device.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "arena.h"
#include "stream.h"

struct TensmithDevice {
  int ordinal;
  custom_cpu::Arena memory;
  std::mutex mutex;
  std::vector<TensmithStream*> streams;
};

namespace custom_cpu {

extern const TensmithBackend kBackend;

namespace {

// Adapts a throwing function to a table entry.
template <auto Function, typename... Parameters>
TensmithDeviceStatus call_guarded(Parameters... arguments) noexcept {
  thread_local char message[256];
  thread_local TensmithDeviceError error;
  try {
    Function(arguments...);
    return nullptr;
  } catch (const std::bad_alloc&) {
    error = {"MemoryError", "custom_cpu is out of memory"};
  } catch (const std::exception& reason) {
    std::snprintf(message, sizeof message, "custom_cpu: %s", reason.what());
    error = {"RuntimeError", message};
  }
  return &error;
}

void get_device_count(int32_t* devices) { *devices = 2; }

void open_device(int32_t ordinal, TensmithDevice** device) {
  *device = new TensmithDevice{ordinal};
}

void get_properties(TensmithDevice* device, TensmithDeviceFacts* properties) {
  std::snprintf(properties->name, sizeof properties->name, "Example device %d", device->ordinal);
  properties->total_bytes = Arena::kBytes;
  properties->free_bytes = device->memory.count_free_bytes();
}

void allocate_memory(TensmithDevice* device, int64_t bytes, void** address) {
  *address = device->memory.allocate(bytes);
}

void free_memory(TensmithDevice* device, void* address) { device->memory.release(address); }

void copy_async(TensmithDevice* device, TensmithStream* stream, int32_t direction, void* to,
                const void* from, int64_t bytes) {
  if (device->memory.contains(to, bytes) != (direction != kTensmithToHost) ||
      device->memory.contains(from, bytes) != (direction != kTensmithToDevice)) {
    throw std::invalid_argument("a copy's addresses do not match its direction");
  }
  stream->enqueue([=] { std::memcpy(to, from, bytes); });
}

// A native image is a list of functions that is already in memory, so it serves as the module.
void load_module(TensmithDevice* /*device*/, const TensmithImages* images,
                 TensmithDeviceModule** module) {
  if (std::strcmp(images->images[0].format, "native") != 0)
    throw std::invalid_argument("the kernels are not native code");
  *module = static_cast<TensmithDeviceModule*>(const_cast<void*>(images->images[0].bytes));
}

void unload_module(TensmithDevice* /*device*/, TensmithDeviceModule* /*module*/) {}

void find_kernel(TensmithDevice* /*device*/, TensmithDeviceModule* module, const char* name,
                 TensmithDeviceKernel** kernel) {
  auto* candidate = reinterpret_cast<TensmithNativeKernel*>(module);
  while (candidate->name != nullptr && std::strcmp(candidate->name, name) != 0) ++candidate;
  if (candidate->name == nullptr)
    throw std::invalid_argument(std::string("there is no kernel ") + name);
  *kernel = reinterpret_cast<TensmithDeviceKernel*>(candidate);
}

void launch_kernel(TensmithDevice* device, TensmithStream* stream,
                   const TensmithDeviceLaunch* config) {
  const TensmithKernel run = reinterpret_cast<TensmithNativeKernel*>(config->kernel)->run;
  const std::shared_ptr<void> scratch(device->memory.allocate(config->scratch_bytes),
                                      [device](void* used) { device->memory.release(used); });
  const std::vector arguments(config->arguments,
                              config->arguments + config->size_count + config->address_count);
  stream->enqueue([=, tasks = config->blocks] { run(arguments.data(), 0, tasks, scratch.get()); });
}

void create_stream(TensmithDevice* device, TensmithStream** stream) {
  const std::lock_guard lock(device->mutex);
  *stream = device->streams.emplace_back(new TensmithStream());
}

void destroy_stream(TensmithDevice* device, TensmithStream* stream) {
  const std::lock_guard lock(device->mutex);
  std::erase(device->streams, stream);
  delete stream;
}

void synchronize_stream(TensmithDevice* /*device*/, TensmithStream* stream) {
  stream->record_event().time.wait();
}

void synchronize_device(TensmithDevice* device) {
  const std::lock_guard lock(device->mutex);
  for (TensmithStream* stream : device->streams) synchronize_stream(device, stream);
}

void record_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent** event) {
  *event = new TensmithEvent(stream->record_event());
}

void destroy_event(TensmithDevice* /*device*/, TensmithEvent* event) { delete event; }

void stream_wait_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent* event) {
  stream->enqueue([time = event->time] { time.wait(); });
}

void get_elapsed_seconds(TensmithDevice* /*device*/, TensmithEvent* first, TensmithEvent* second,
                         double* seconds) {
  *seconds = std::chrono::duration<double>(second->time.get() - first->time.get()).count();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const TensmithDeviceTable tensmith_device = {
    .struct_bytes = sizeof(TensmithDeviceTable),
    .version = TENSMITH_DEVICE_VERSION,
    .name = "custom_cpu",
    .kernel_format = "native",
    .count = call_guarded<get_device_count>,
    .open = call_guarded<open_device>,
    .allocate = call_guarded<allocate_memory>,
    .release = call_guarded<free_memory>,
    .copy = call_guarded<copy_async>,
    .load_module = call_guarded<load_module>,
    .unload_module = call_guarded<unload_module>,
    .find_kernel = call_guarded<find_kernel>,
    .launch = call_guarded<launch_kernel>,
    .describe = call_guarded<get_properties>,
    .create_stream = call_guarded<create_stream>,
    .destroy_stream = call_guarded<destroy_stream>,
    .wait = call_guarded<synchronize_stream>,
    .finish = call_guarded<synchronize_device>,
    .record_event = call_guarded<record_event>,
    .destroy_event = call_guarded<destroy_event>,
    .follow_event = call_guarded<stream_wait_event>,
    .seconds_between = call_guarded<get_elapsed_seconds>,
    .backend = &kBackend,
};

}  // namespace custom_cpu
