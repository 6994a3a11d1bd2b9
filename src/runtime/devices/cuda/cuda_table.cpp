// The device table over CUDA's driver API. It works in each GPU's primary context, as PyTorch does.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "runtime/devices/driver_support.h"

namespace tensmith::runtime::cuda {
namespace {

// The symbols that a CUDA 12.0 driver exports. A newer cuda.h maps some names to newer symbols.
struct CudaDriver {
  void* library =
      open_driver("libcuda.so.1", "NVIDIA's driver", "this model runs only on an NVIDIA GPU");
  TENSMITH_DRIVER_FUNCTION(cuInit);
  TENSMITH_DRIVER_FUNCTION(cuGetErrorName);
  TENSMITH_DRIVER_FUNCTION(cuGetErrorString);
  TENSMITH_DRIVER_FUNCTION(cuDeviceGetCount);
  TENSMITH_DRIVER_FUNCTION(cuDeviceGet);
  TENSMITH_DRIVER_FUNCTION(cuDeviceGetName);
  TENSMITH_DRIVER_FUNCTION(cuDeviceGetAttribute);
  TENSMITH_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  TENSMITH_DRIVER_FUNCTION(cuCtxPushCurrent_v2);
  TENSMITH_DRIVER_FUNCTION(cuCtxPopCurrent_v2);
  TENSMITH_DRIVER_FUNCTION(cuCtxSynchronize);
  TENSMITH_DRIVER_FUNCTION(cuMemAlloc_v2);
  TENSMITH_DRIVER_FUNCTION(cuMemGetInfo_v2);
  TENSMITH_DRIVER_FUNCTION(cuMemFree_v2);
  TENSMITH_DRIVER_FUNCTION(cuMemcpyHtoDAsync_v2);
  TENSMITH_DRIVER_FUNCTION(cuMemcpyDtoHAsync_v2);
  TENSMITH_DRIVER_FUNCTION(cuMemcpyDtoDAsync_v2);
  TENSMITH_DRIVER_FUNCTION(cuStreamCreate);
  TENSMITH_DRIVER_FUNCTION(cuStreamDestroy_v2);
  TENSMITH_DRIVER_FUNCTION(cuStreamSynchronize);
  TENSMITH_DRIVER_FUNCTION(cuStreamGetId);
  TENSMITH_DRIVER_FUNCTION(cuStreamWaitEvent);
  TENSMITH_DRIVER_FUNCTION(cuEventCreate);
  TENSMITH_DRIVER_FUNCTION(cuEventRecord);
  TENSMITH_DRIVER_FUNCTION(cuEventElapsedTime);
  TENSMITH_DRIVER_FUNCTION(cuEventDestroy_v2);
  TENSMITH_DRIVER_FUNCTION(cuModuleLoadData);
  TENSMITH_DRIVER_FUNCTION(cuModuleUnload);
  TENSMITH_DRIVER_FUNCTION(cuModuleGetFunction);
  TENSMITH_DRIVER_FUNCTION(cuFuncGetAttribute);
  TENSMITH_DRIVER_FUNCTION(cuLaunchKernel);
  TENSMITH_DRIVER_FUNCTION(cuGraphCreate);
  TENSMITH_DRIVER_FUNCTION(cuGraphAddKernelNode_v2);
  TENSMITH_DRIVER_FUNCTION(cuGraphInstantiateWithFlags);
  TENSMITH_DRIVER_FUNCTION(cuGraphExecKernelNodeSetParams_v2);
  TENSMITH_DRIVER_FUNCTION(cuGraphLaunch);
  TENSMITH_DRIVER_FUNCTION(cuGraphExecDestroy);
  TENSMITH_DRIVER_FUNCTION(cuGraphDestroy);
  // Null before CUDA 12.3.
  decltype(&cuGraphAddDependencies_v2) add_edges =
      reinterpret_cast<decltype(add_edges)>(dlsym(library, "cuGraphAddDependencies_v2"));
};

const CudaDriver& get_driver() {
  static const CudaDriver opened;
  return opened;
}

std::string format_result(CUresult result) {
  const char* name = nullptr;
  const char* description = nullptr;
  if (get_driver().cuGetErrorName.address(result, &name) != CUDA_SUCCESS ||
      get_driver().cuGetErrorString.address(result, &description) != CUDA_SUCCESS) {
    return "error " + std::to_string(result);
  }
  return std::string(name) + " (" + description + ")";
}

void check_result(CUresult result, const std::string& operation) {
  if (result == CUDA_SUCCESS) return;
  throw_ffi_error(result == CUDA_ERROR_OUT_OF_MEMORY ? "MemoryError" : "RuntimeError",
                  operation + " failed with " + format_result(result));
}

template <typename Signature, typename... Arguments>
void call_driver(const DriverFunction<Signature>& function, Arguments... arguments) {
  if (const CUresult result = function.address(arguments...)) check_result(result, function.name);
}

struct CudaDevice {
  CUcontext context = nullptr;
  int architecture = 0;
  std::string name;
};

struct CudaGraph {
  CudaGraph() = default;
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() {
    if (executable != nullptr) get_driver().cuGraphExecDestroy.address(executable);
    if (graph != nullptr) get_driver().cuGraphDestroy.address(graph);
  }

  CUgraph graph = nullptr;  // Retained: updates of `executable` use its node handles.
  CUgraphExec executable = nullptr;
  std::vector<CUgraphNode> nodes;
};

CudaDevice& as_cuda_device(TensmithDevice* device) {
  return *reinterpret_cast<CudaDevice*>(device);
}
CudaGraph& as_cuda_graph(TensmithDeviceGraph* graph) {
  return *reinterpret_cast<CudaGraph*>(graph);
}
CUdeviceptr to_device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
CUstream to_handle(TensmithStream* stream) { return reinterpret_cast<CUstream>(stream); }
CUevent to_handle(TensmithEvent* event) { return reinterpret_cast<CUevent>(event); }
CUmodule to_handle(TensmithDeviceModule* module) { return reinterpret_cast<CUmodule>(module); }

template <typename Object, typename Handle, typename... Parameters, typename... Arguments>
void create_handle(Object** created,
                   const DriverFunction<CUresult(Handle*, Parameters...)>& function,
                   Arguments... arguments) {
  Handle handle = nullptr;
  call_driver(function, &handle, arguments...);
  *created = reinterpret_cast<Object*>(handle);
}

void get_device_count(int32_t* devices) {
  const CUresult result = get_driver().cuInit.address(0);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
    throw_ffi_error("OSError", "cannot initialize the NVIDIA driver: " + format_result(result));
  *devices = 0;
  if (result == CUDA_SUCCESS) call_driver(get_driver().cuDeviceGetCount, devices);
  if (*devices == 0)
    throw_ffi_error("OSError", "NVIDIA's driver finds no GPU; check CUDA_VISIBLE_DEVICES");
}

void open_device(int32_t ordinal, TensmithDevice** device) {
  auto opened = std::make_unique<CudaDevice>();
  CUdevice handle = 0;
  int major = 0;
  int minor = 0;
  char name[256] = {};
  call_driver(get_driver().cuDeviceGet, &handle, ordinal);
  call_driver(get_driver().cuDeviceGetName, name, int{sizeof name}, handle);
  call_driver(get_driver().cuDeviceGetAttribute, &major,
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle);
  call_driver(get_driver().cuDeviceGetAttribute, &minor,
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
  call_driver(get_driver().cuDevicePrimaryCtxRetain, &opened->context, handle);
  opened->architecture = major * 10 + minor;
  opened->name = name;
  *device = reinterpret_cast<TensmithDevice*>(opened.release());
}

void get_properties(TensmithDevice* device, TensmithDeviceFacts* properties) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  call_driver(get_driver().cuMemGetInfo_v2, &free_bytes, &total_bytes);
  std::snprintf(properties->name, sizeof properties->name, "%s (sm_%d)",
                as_cuda_device(device).name.c_str(), as_cuda_device(device).architecture);
  properties->total_bytes = static_cast<int64_t>(total_bytes);
  properties->free_bytes = static_cast<int64_t>(free_bytes);
}

void push_context(TensmithDevice* device) {
  call_driver(get_driver().cuCtxPushCurrent_v2, as_cuda_device(device).context);
}

void pop_context(TensmithDevice* /*device*/) {
  CUcontext popped = nullptr;
  call_driver(get_driver().cuCtxPopCurrent_v2, &popped);
}

void synchronize_device(TensmithDevice* /*device*/) { call_driver(get_driver().cuCtxSynchronize); }

void allocate_memory(TensmithDevice* device, int64_t bytes, void** address) {
  CUdeviceptr memory = 0;
  check_result(
      get_driver().cuMemAlloc_v2.address(&memory, bytes),
      "allocating " + std::to_string(bytes) + " bytes on the " + as_cuda_device(device).name);
  *address = reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
}

void free_memory(TensmithDevice* /*device*/, void* address) {
  call_driver(get_driver().cuMemFree_v2, to_device_address(address));
}

void copy_async(TensmithDevice* /*device*/, TensmithStream* stream, int32_t direction, void* to,
                const void* from, int64_t bytes) {
  if (direction == kTensmithToDevice) {
    call_driver(get_driver().cuMemcpyHtoDAsync_v2, to_device_address(to), from, bytes,
                to_handle(stream));
  } else if (direction == kTensmithToHost) {
    call_driver(get_driver().cuMemcpyDtoHAsync_v2, to, to_device_address(from), bytes,
                to_handle(stream));
  } else {
    call_driver(get_driver().cuMemcpyDtoDAsync_v2, to_device_address(to), to_device_address(from),
                bytes, to_handle(stream));
  }
}

void create_stream(TensmithDevice* /*device*/, TensmithStream** stream) {
  create_handle(stream, get_driver().cuStreamCreate, CU_STREAM_NON_BLOCKING);
}

void destroy_stream(TensmithDevice* /*device*/, TensmithStream* stream) {
  call_driver(get_driver().cuStreamDestroy_v2, to_handle(stream));
}

void synchronize_stream(TensmithDevice* /*device*/, TensmithStream* stream) {
  call_driver(get_driver().cuStreamSynchronize, to_handle(stream));
}

void get_stream_id(TensmithDevice* /*device*/, TensmithStream* stream, uint64_t* stream_id) {
  unsigned long long number = 0;  // NOLINT(google-runtime-int)
  call_driver(get_driver().cuStreamGetId, to_handle(stream), &number);
  *stream_id = number;
}

void record_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent** event) {
  create_handle(event, get_driver().cuEventCreate, CU_EVENT_DEFAULT);
  const CUresult result = get_driver().cuEventRecord.address(to_handle(*event), to_handle(stream));
  if (result != CUDA_SUCCESS) get_driver().cuEventDestroy_v2.address(to_handle(*event));
  check_result(result, "cuEventRecord");
}

void destroy_event(TensmithDevice* /*device*/, TensmithEvent* event) {
  call_driver(get_driver().cuEventDestroy_v2, to_handle(event));
}

void stream_wait_event(TensmithDevice* /*device*/, TensmithStream* stream, TensmithEvent* event) {
  call_driver(get_driver().cuStreamWaitEvent, to_handle(stream), to_handle(event),
              CU_EVENT_WAIT_DEFAULT);
}

void get_elapsed_seconds(TensmithDevice* /*device*/, TensmithEvent* first, TensmithEvent* second,
                         double* seconds) {
  float milliseconds = 0;
  call_driver(get_driver().cuEventElapsedTime, &milliseconds, to_handle(first), to_handle(second));
  *seconds = milliseconds * 1e-3;
}

// A cubin runs on later GPUs of its major version, and PTX on all later ones.
void load_module(TensmithDevice* device, const TensmithImages* images,
                 TensmithDeviceModule** module) {
  const int64_t device_arch = as_cuda_device(device).architecture;
  const TensmithImage* best = nullptr;
  auto get_priority = [](const TensmithImage* image) {
    return std::pair(std::strcmp(image->format, "cubin") == 0, image->architecture);
  };
  std::string compiled_archs;
  for (const TensmithImage& image : std::span(images->images, images->count)) {
    const bool is_cubin = get_priority(&image).first;
    if (is_cubin)
      compiled_archs +=
          (compiled_archs.empty() ? "sm_" : ", sm_") + std::to_string(image.architecture);
    const bool is_compatible = image.architecture <= device_arch &&
                               (!is_cubin || image.architecture / 10 == device_arch / 10);
    if (is_compatible && (best == nullptr || get_priority(&image) > get_priority(best)))
      best = &image;
  }
  CUmodule loaded = nullptr;
  const CUresult result = best == nullptr
                              ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION
                              : get_driver().cuModuleLoadData.address(&loaded, best->bytes);
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    const std::string architecture = "sm_" + std::to_string(device_arch);
    throw_ffi_error("OSError",
                    "the model was compiled for " + compiled_archs + ", but the " +
                        as_cuda_device(device).name + " is " + architecture +
                        (best == nullptr ? "" : " and its driver is too old for the model's PTX") +
                        "; compile it again with the target \"cuda -arch=" + architecture + "\"");
  }
  check_result(result,
               "loading the model's kernels, which need a driver at least as new as the NVRTC that "
               "compiled them,");
  *module = reinterpret_cast<TensmithDeviceModule*>(loaded);
}

void unload_module(TensmithDevice* /*device*/, TensmithDeviceModule* module) {
  call_driver(get_driver().cuModuleUnload, to_handle(module));
}

void find_kernel(TensmithDevice* /*device*/, TensmithDeviceModule* module, const char* name,
                 TensmithDeviceKernel** kernel) {
  create_handle(kernel, get_driver().cuModuleGetFunction, to_handle(module), name);
}

// The returned `kernelParams` array is valid until this thread's next call.
CUDA_KERNEL_NODE_PARAMS make_node_params(const TensmithDeviceLaunch& config) {
  thread_local std::vector<void*> arguments;
  arguments.clear();
  for (const int64_t& word : std::span(config.arguments, config.size_count + config.address_count))
    arguments.push_back(const_cast<int64_t*>(&word));
  return {.func = reinterpret_cast<CUfunction>(config.kernel),
          .gridDimX = static_cast<unsigned>(config.blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(config.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = arguments.data()};
}

void launch_kernel(TensmithDevice* /*device*/, TensmithStream* stream,
                   const TensmithDeviceLaunch* config) {
  const CUDA_KERNEL_NODE_PARAMS node = make_node_params(*config);
  call_driver(get_driver().cuLaunchKernel, node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1, 0,
              to_handle(stream), node.kernelParams, nullptr);
}

// Programmatic dependent launch (PDL) needs a grid dependency sync in the kernel, which only code
// compiled for sm_90 or later has.
bool supports_pdl(CUfunction kernel) {
  constexpr int kHopper = 90;
  int architecture = 0;
  call_driver(get_driver().cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION,
              kernel);
  return architecture >= kHopper && get_driver().add_edges != nullptr;
}

void create_graph(TensmithDevice* /*device*/, const TensmithDeviceLaunch* const* launches,
                  int64_t launch_count, TensmithDeviceGraph** created) {
  auto graph = std::make_unique<CudaGraph>();
  call_driver(get_driver().cuGraphCreate, &graph->graph, 0);
  graph->nodes.resize(launch_count);
  for (int64_t i = 0; i < launch_count; ++i) {
    const CUDA_KERNEL_NODE_PARAMS node = make_node_params(*launches[i]);
    const CUgraphNode* previous = i > 0 ? &graph->nodes[i - 1] : nullptr;
    const bool uses_pdl = i > 0 && supports_pdl(node.func);
    const bool has_full_dependency = i > 0 && !uses_pdl;
    call_driver(get_driver().cuGraphAddKernelNode_v2, &graph->nodes[i], graph->graph,
                has_full_dependency ? previous : nullptr, has_full_dependency ? 1 : 0, &node);
    if (uses_pdl) {
      const CUgraphEdgeData edge{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                 .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
      check_result(get_driver().add_edges(graph->graph, previous, &graph->nodes[i], &edge, 1),
                   "cuGraphAddDependencies");
    }
  }
  call_driver(get_driver().cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
  *created = reinterpret_cast<TensmithDeviceGraph*>(graph.release());
}

void update_graph(TensmithDevice* /*device*/, TensmithDeviceGraph* graph, int64_t node_index,
                  const TensmithDeviceLaunch* config) {
  const CUDA_KERNEL_NODE_PARAMS node = make_node_params(*config);
  call_driver(get_driver().cuGraphExecKernelNodeSetParams_v2, as_cuda_graph(graph).executable,
              as_cuda_graph(graph).nodes[node_index], &node);
}

void replay_graph(TensmithDevice* /*device*/, TensmithStream* stream, TensmithDeviceGraph* graph) {
  call_driver(get_driver().cuGraphLaunch, as_cuda_graph(graph).executable, to_handle(stream));
}

void destroy_graph(TensmithDevice* /*device*/, TensmithDeviceGraph* graph) {
  delete &as_cuda_graph(graph);
}

constexpr TensmithDeviceTable kTable = {
    .struct_bytes = sizeof(TensmithDeviceTable),
    .version = TENSMITH_DEVICE_VERSION,
    .name = "cuda",
    .kernel_format = "cubin",
    .dlpack_type = kDLCUDA,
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
    .enter = kGuarded<push_context>,
    .leave = kGuarded<pop_context>,
    .create_stream = kGuarded<create_stream>,
    .destroy_stream = kGuarded<destroy_stream>,
    .wait = kGuarded<synchronize_stream>,
    .finish = kGuarded<synchronize_device>,
    .identify = kGuarded<get_stream_id>,
    .record_event = kGuarded<record_event>,
    .destroy_event = kGuarded<destroy_event>,
    .follow_event = kGuarded<stream_wait_event>,
    .seconds_between = kGuarded<get_elapsed_seconds>,
    .create_graph = kGuarded<create_graph>,
    .update_graph = kGuarded<update_graph>,
    .replay_graph = kGuarded<replay_graph>,
    .destroy_graph = kGuarded<destroy_graph>,
};

}  // namespace
}  // namespace tensmith::runtime::cuda

const TensmithDeviceTable& tensmith::runtime::get_cuda_table() { return cuda::kTable; }
