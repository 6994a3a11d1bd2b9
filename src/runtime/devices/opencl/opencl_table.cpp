// The device table over OpenCL 1.2. Buffers have no addresses, so a synthetic address encodes the
// buffer index in the high bits and the offset in the low bits.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/devices/driver_support.h"

namespace tensmith::runtime::opencl {
namespace {

constexpr unsigned kOffsetBits = 40;

struct OpenClDriver {
  void* library = open_driver("libOpenCL.so.1", "OpenCL",
                              "install your GPU's OpenCL driver, or pocl-opencl-icd for the CPU");
  TENSMITH_DRIVER_FUNCTION(clGetPlatformIDs);
  TENSMITH_DRIVER_FUNCTION(clGetDeviceIDs);
  TENSMITH_DRIVER_FUNCTION(clGetDeviceInfo);
  TENSMITH_DRIVER_FUNCTION(clCreateContext);
  TENSMITH_DRIVER_FUNCTION(clCreateCommandQueue);
  TENSMITH_DRIVER_FUNCTION(clReleaseCommandQueue);
  TENSMITH_DRIVER_FUNCTION(clFlush);
  TENSMITH_DRIVER_FUNCTION(clEnqueueBarrierWithWaitList);
  TENSMITH_DRIVER_FUNCTION(clFinish);
  TENSMITH_DRIVER_FUNCTION(clCreateBuffer);
  TENSMITH_DRIVER_FUNCTION(clReleaseMemObject);
  TENSMITH_DRIVER_FUNCTION(clEnqueueWriteBuffer);
  TENSMITH_DRIVER_FUNCTION(clEnqueueReadBuffer);
  TENSMITH_DRIVER_FUNCTION(clEnqueueCopyBuffer);
  TENSMITH_DRIVER_FUNCTION(clEnqueueMarkerWithWaitList);
  TENSMITH_DRIVER_FUNCTION(clGetEventProfilingInfo);
  TENSMITH_DRIVER_FUNCTION(clReleaseEvent);
  TENSMITH_DRIVER_FUNCTION(clCreateProgramWithSource);
  TENSMITH_DRIVER_FUNCTION(clBuildProgram);
  TENSMITH_DRIVER_FUNCTION(clGetProgramBuildInfo);
  TENSMITH_DRIVER_FUNCTION(clReleaseProgram);
  TENSMITH_DRIVER_FUNCTION(clCreateKernel);
  TENSMITH_DRIVER_FUNCTION(clReleaseKernel);
  TENSMITH_DRIVER_FUNCTION(clSetKernelArg);
  TENSMITH_DRIVER_FUNCTION(clEnqueueNDRangeKernel);
};

const OpenClDriver& get_driver() {
  static const OpenClDriver opened;
  return opened;
}

void check_status(cl_int status, const std::string& operation) {
  if (status == CL_SUCCESS) return;
  const bool is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  throw_ffi_error(is_memory ? "MemoryError" : "RuntimeError",
                  operation + " failed with OpenCL error " + std::to_string(status) +
                      (is_memory                       ? " (out of memory)"
                       : status == CL_OUT_OF_RESOURCES ? " (out of resources)"
                                                       : ""));
}

template <typename Signature, typename... Arguments>
void call_driver(const DriverFunction<Signature>& function, Arguments... arguments) {
  if (const cl_int status = function.address(arguments...)) check_status(status, function.name);
}

template <typename Signature, typename... Arguments>
auto create_handle(const DriverFunction<Signature>& function, Arguments... arguments) {
  cl_int status = 0;
  const auto created = function.address(arguments..., &status);
  check_status(status, function.name);
  return created;
}

template <typename Signature, typename... Arguments>
std::string query_string(const DriverFunction<Signature>& function, Arguments... arguments) {
  size_t bytes = 0;
  call_driver(function, arguments..., 0, nullptr, &bytes);
  std::string text(bytes, '\0');
  call_driver(function, arguments..., bytes, text.data(), nullptr);
  std::erase(text, '\0');
  return text;
}

uint64_t query_device_integer(cl_device_id device, cl_device_info property) {
  uint64_t bits = 0;
  call_driver(get_driver().clGetDeviceInfo, device, property, sizeof bits, &bits, nullptr);
  return bits;
}

std::string get_device_name(cl_device_id device) {
  return query_string(get_driver().clGetDeviceInfo, device, CL_DEVICE_NAME);
}

// GPUs first. TENSMITH_OPENCL_DEVICE filters them by a substring of the name.
std::vector<cl_device_id> find_devices() {
  constexpr uint32_t kMaxEntries = 64;
  std::vector<cl_platform_id> platforms(kMaxEntries);
  uint32_t entry_count = 0;
  // Both queries return an error for an empty result.
  if (get_driver().clGetPlatformIDs.address(kMaxEntries, platforms.data(), &entry_count) !=
      CL_SUCCESS)
    entry_count = 0;
  platforms.resize(std::min(entry_count, kMaxEntries));
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    cl_device_id platform_devices[kMaxEntries];
    if (get_driver().clGetDeviceIDs.address(platform, CL_DEVICE_TYPE_ALL, kMaxEntries,
                                            platform_devices, &entry_count) == CL_SUCCESS)
      devices.insert(devices.end(), platform_devices,
                     platform_devices + std::min(entry_count, kMaxEntries));
  }
  if (devices.empty()) {
    throw_ffi_error(
        "OSError",
        "OpenCL finds no device; install your GPU's OpenCL driver, or pocl-opencl-icd for the CPU");
  }
  std::ranges::stable_partition(devices, [](cl_device_id d) {
    return (query_device_integer(d, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
  });
  const char* name_filter = std::getenv("TENSMITH_OPENCL_DEVICE");
  if (name_filter == nullptr) return devices;
  std::string names;
  for (cl_device_id device : devices)
    names += (names.empty() ? "" : ", ") + get_device_name(device);
  std::erase_if(devices, [&](cl_device_id d) {
    return get_device_name(d).find(name_filter) == std::string::npos;
  });
  if (devices.empty()) {
    throw_ffi_error("OSError", std::string("TENSMITH_OPENCL_DEVICE is \"") + name_filter +
                                   "\", but the OpenCL devices are " + names);
  }
  return devices;
}

struct BufferLocation {
  cl_mem buffer;
  size_t offset;
};

struct OpenClDevice {
  BufferLocation resolve_address(uintptr_t address) {
    const std::lock_guard lock(mutex);
    return {buffers.at(address >> kOffsetBits), address & ((uintptr_t{1} << kOffsetBits) - 1)};
  }
  BufferLocation resolve_address(const void* address) {
    return resolve_address(reinterpret_cast<uintptr_t>(address));
  }

  cl_device_id id = nullptr;
  cl_context context = nullptr;
  std::mutex mutex;
  std::vector<cl_mem> buffers{nullptr};  // Null marks a free index; index 0 is reserved.
  std::mutex streams_mutex;
  std::vector<cl_command_queue> streams;
};

struct OpenClKernel {
  cl_kernel handle = nullptr;
  std::mutex mutex;  // clSetKernelArg mutates the kernel object.
};

struct OpenClModule {
  OpenClModule() = default;
  OpenClModule(const OpenClModule&) = delete;
  OpenClModule& operator=(const OpenClModule&) = delete;
  ~OpenClModule() {
    for (const OpenClKernel& kernel : kernels) get_driver().clReleaseKernel.address(kernel.handle);
    if (program != nullptr) get_driver().clReleaseProgram.address(program);
  }

  cl_program program = nullptr;
  std::deque<OpenClKernel> kernels;
};

OpenClDevice& as_opencl_device(TensmithDevice* device) {
  return *reinterpret_cast<OpenClDevice*>(device);
}
cl_command_queue to_handle(TensmithStream* stream) {
  return reinterpret_cast<cl_command_queue>(stream);
}
cl_event to_handle(TensmithEvent* event) { return reinterpret_cast<cl_event>(event); }

void get_device_count(int32_t* devices) { *devices = static_cast<int32_t>(find_devices().size()); }

void open_device(int32_t ordinal, TensmithDevice** device) {
  auto opened = std::make_unique<OpenClDevice>();
  opened->id = find_devices().at(ordinal);
  opened->context =
      create_handle(get_driver().clCreateContext, nullptr, 1, &opened->id, nullptr, nullptr);
  *device = reinterpret_cast<TensmithDevice*>(opened.release());
}

void get_properties(TensmithDevice* device, TensmithDeviceFacts* properties) {
  get_device_name(as_opencl_device(device).id).copy(properties->name, sizeof properties->name - 1);
  properties->total_bytes = static_cast<int64_t>(
      query_device_integer(as_opencl_device(device).id, CL_DEVICE_GLOBAL_MEM_SIZE));
}

void allocate_memory(TensmithDevice* device, int64_t bytes, void** address) {
  OpenClDevice& self = as_opencl_device(device);
  cl_int status = CL_INVALID_BUFFER_SIZE;
  cl_mem buffer = nullptr;
  if (bytes < int64_t{1} << kOffsetBits)
    buffer = get_driver().clCreateBuffer.address(self.context, CL_MEM_READ_WRITE, bytes, nullptr,
                                                 &status);
  if (status != CL_SUCCESS)
    check_status(status,
                 "allocating " + std::to_string(bytes) + " bytes on " + get_device_name(self.id));
  const std::lock_guard lock(self.mutex);
  const size_t buffer_index =
      std::find(self.buffers.begin() + 1, self.buffers.end(), nullptr) - self.buffers.begin();
  self.buffers.resize(std::max(self.buffers.size(), buffer_index + 1));
  self.buffers[buffer_index] = buffer;
  *address =
      reinterpret_cast<void*>(buffer_index << kOffsetBits);  // NOLINT(performance-no-int-to-ptr)
}

void free_memory(TensmithDevice* device, void* address) {
  const std::lock_guard lock(as_opencl_device(device).mutex);
  cl_mem& buffer =
      as_opencl_device(device).buffers.at(reinterpret_cast<uintptr_t>(address) >> kOffsetBits);
  call_driver(get_driver().clReleaseMemObject, std::exchange(buffer, nullptr));
}

void copy_async(TensmithDevice* device, TensmithStream* stream, int32_t direction, void* to,
                const void* from, int64_t bytes) {
  const BufferLocation target = direction == kTensmithToHost
                                    ? BufferLocation{}
                                    : as_opencl_device(device).resolve_address(to);
  const BufferLocation source = direction == kTensmithToDevice
                                    ? BufferLocation{}
                                    : as_opencl_device(device).resolve_address(from);
  if (direction == kTensmithToDevice) {
    call_driver(get_driver().clEnqueueWriteBuffer, to_handle(stream), target.buffer, CL_FALSE,
                target.offset, bytes, from, 0, nullptr, nullptr);
  } else if (direction == kTensmithToHost) {
    call_driver(get_driver().clEnqueueReadBuffer, to_handle(stream), source.buffer, CL_FALSE,
                source.offset, bytes, to, 0, nullptr, nullptr);
  } else {
    call_driver(get_driver().clEnqueueCopyBuffer, to_handle(stream), source.buffer, target.buffer,
                source.offset, target.offset, bytes, 0, nullptr, nullptr);
  }
}

void create_stream(TensmithDevice* device, TensmithStream** stream) {
  *stream = reinterpret_cast<TensmithStream*>(
      create_handle(get_driver().clCreateCommandQueue, as_opencl_device(device).context,
                    as_opencl_device(device).id, CL_QUEUE_PROFILING_ENABLE));
  const std::lock_guard lock(as_opencl_device(device).streams_mutex);
  as_opencl_device(device).streams.push_back(to_handle(*stream));
}

void destroy_stream(TensmithDevice* device, TensmithStream* stream) {
  const std::lock_guard lock(as_opencl_device(device).streams_mutex);
  std::erase(as_opencl_device(device).streams, to_handle(stream));
  call_driver(get_driver().clReleaseCommandQueue, to_handle(stream));
}

void synchronize_stream(TensmithDevice* /*device*/, TensmithStream* stream) {
  call_driver(get_driver().clFinish, to_handle(stream));
}

void synchronize_device(TensmithDevice* device) {
  const std::lock_guard lock(as_opencl_device(device).streams_mutex);
  for (cl_command_queue queue : as_opencl_device(device).streams)
    call_driver(get_driver().clFinish, queue);
}

void record_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent** event) {
  cl_event marker = nullptr;
  call_driver(get_driver().clEnqueueMarkerWithWaitList, to_handle(stream), 0, nullptr, &marker);
  *event = reinterpret_cast<TensmithEvent*>(marker);
  // Another queue can wait only for flushed commands.
  call_driver(get_driver().clFlush, to_handle(stream));
}

void stream_wait_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent* event) {
  cl_event marker = to_handle(event);
  call_driver(get_driver().clEnqueueBarrierWithWaitList, to_handle(stream), 1, &marker, nullptr);
}

void destroy_event(TensmithDevice* /*device*/, TensmithEvent* event) {
  call_driver(get_driver().clReleaseEvent, to_handle(event));
}

void get_elapsed_seconds(TensmithDevice* /*device*/, TensmithEvent* first, TensmithEvent* second,
                         double* seconds) {
  auto get_end_nanoseconds = [](TensmithEvent* event) {
    int64_t time = 0;
    call_driver(get_driver().clGetEventProfilingInfo, to_handle(event), CL_PROFILING_COMMAND_END,
                sizeof time, &time, nullptr);
    return time;
  };
  *seconds = static_cast<double>(get_end_nanoseconds(second) - get_end_nanoseconds(first)) * 1e-9;
}

void load_module(TensmithDevice* device, const TensmithImages* images,
                 TensmithDeviceModule** created) {
  const OpenClDevice& self = as_opencl_device(device);
  if (std::string_view(images->images[0].format) != "opencl-c")
    throw_ffi_error("OSError", std::string("the kernel image format must be opencl-c, got ") +
                                   images->images[0].format);
  auto module = std::make_unique<OpenClModule>();
  const auto* source = static_cast<const char*>(images->images[0].bytes);
  module->program =
      create_handle(get_driver().clCreateProgramWithSource, self.context, 1, &source, nullptr);
  const bool can_round = (query_device_integer(self.id, CL_DEVICE_SINGLE_FP_CONFIG) &
                          CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const cl_int status = get_driver().clBuildProgram.address(
      module->program, 1, &self.id, can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w",
      nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    constexpr size_t kMaxLogBytes = 2000;
    throw_ffi_error("OSError", get_device_name(self.id) + " cannot compile the model's kernels:\n" +
                                   query_string(get_driver().clGetProgramBuildInfo, module->program,
                                                self.id, CL_PROGRAM_BUILD_LOG)
                                       .substr(0, kMaxLogBytes));
  }
  check_status(status, "clBuildProgram");
  *created = reinterpret_cast<TensmithDeviceModule*>(module.release());
}

void unload_module(TensmithDevice* /*device*/, TensmithDeviceModule* module) {
  delete reinterpret_cast<OpenClModule*>(module);
}

void find_kernel(TensmithDevice* /*device*/, TensmithDeviceModule* module, const char* name,
                 TensmithDeviceKernel** found) {
  OpenClModule& owner = *reinterpret_cast<OpenClModule*>(module);
  cl_kernel handle = create_handle(get_driver().clCreateKernel, owner.program, name);
  owner.kernels.emplace_back().handle = handle;
  *found = reinterpret_cast<TensmithDeviceKernel*>(&owner.kernels.back());
}

void launch_kernel(TensmithDevice* device, TensmithStream* stream,
                   const TensmithDeviceLaunch* config) {
  OpenClKernel& kernel = *reinterpret_cast<OpenClKernel*>(config->kernel);
  const std::lock_guard lock(kernel.mutex);
  uint32_t argument_index = 0;
  auto set_argument = [&](const auto& word) {
    call_driver(get_driver().clSetKernelArg, kernel.handle, argument_index++, sizeof(int64_t),
                static_cast<const void*>(&word));
  };
  for (int64_t i = 0; i < config->size_count; ++i) set_argument(config->arguments[i]);
  for (int64_t i = 0; i < config->address_count; ++i) {
    const BufferLocation location =
        as_opencl_device(device).resolve_address(config->arguments[config->size_count + i]);
    set_argument(location.buffer);
    set_argument(location.offset);
  }
  const size_t threads = config->threads;
  const size_t global_size = threads * config->blocks;
  call_driver(get_driver().clEnqueueNDRangeKernel, to_handle(stream), kernel.handle, 1, nullptr,
              &global_size, &threads, 0, nullptr, nullptr);
}

constexpr TensmithDeviceTable kTable = {
    .struct_bytes = sizeof(TensmithDeviceTable),
    .version = TENSMITH_DEVICE_VERSION,
    .name = "opencl",
    .kernel_format = "opencl-c",
    .dlpack_type = 0,
    .count = kGuarded<get_device_count>,
    .open = kGuarded<open_device>,
    .allocate = kGuarded<allocate_memory>,
    .release = kGuarded<free_memory>,
    .copy = kGuarded<copy_async>,
    .load_module = kGuarded<load_module>,
    .unload_module = kGuarded<unload_module>,
    .find_kernel = kGuarded<find_kernel>,
    .launch = kGuarded<launch_kernel>,
    .describe = kGuarded<get_properties>,
    .create_stream = kGuarded<create_stream>,
    .destroy_stream = kGuarded<destroy_stream>,
    .wait = kGuarded<synchronize_stream>,
    .finish = kGuarded<synchronize_device>,
    .record_event = kGuarded<record_event>,
    .destroy_event = kGuarded<destroy_event>,
    .follow_event = kGuarded<stream_wait_event>,
    .seconds_between = kGuarded<get_elapsed_seconds>,
};

}  // namespace
}  // namespace tensmith::runtime::opencl

const TensmithDeviceTable& tensmith::runtime::get_opencl_table() { return opencl::kTable; }
