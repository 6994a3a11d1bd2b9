// A mock of NVIDIA's driver, compiled against the real cuda.h. It checks the API contracts that the
// runtime must meet, and runs the kernels of a library that was built from a model's CUDA source.
#include <dlfcn.h>
#include <elf.h>

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "blocks.h"
#include "simulator.h"

// The runtime resolves the symbol of CUDA 12.0, which a newer cuda.h renames.
#undef cuEventElapsedTime

Position blockIdx;
Position threadIdx;

struct CUctx_st {
  int device;
};
struct CUstream_st {
  std::deque<std::function<void()>> work;
  uint64_t id;
};
struct CUevent_st {
  std::shared_ptr<double> seconds = std::make_shared<double>(-1);
  CUstream stream = nullptr;
};
struct CUfunc_st {
  void* code;
  size_t arguments;
  CUcontext context;
};
struct CUmod_st {
  std::string_view image;
  void* kernels;
  std::deque<CUfunc_st> functions;
};
struct CUgraphNode_st {
  CUfunc_st function;
  unsigned blocks;
  unsigned threads;
  simulator::Arguments arguments;
  size_t position;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::deque<CUgraphNode_st> nodes;
};

namespace simulator {
namespace {

struct State {
  std::recursive_mutex mutex;
  // Settings and counters. The setting "fail NAME" is the next return value of function NAME.
  std::map<std::string, int64_t> numbers = {
      {"devices", 2}, {"architecture", 90}, {"memory", int64_t{1} << 32U}};
  CUctx_st contexts[2] = {{0}, {1}};
  CUstream_st default_stream{};
  std::vector<CUstream> streams = {&default_stream};
  std::map<CUdeviceptr, size_t> allocations;
  void* kernels = nullptr;
};

State& get_state() {
  static State& all = *new State;
  return all;
}
int64_t& get_counter(const std::string& name) { return get_state().numbers[name]; }
thread_local std::vector<CUcontext> contexts;

CUstream_st& resolve_stream(CUstream stream) {
  return stream != nullptr && stream != CU_STREAM_LEGACY ? *stream : get_state().default_stream;
}

void drain(CUstream stream) {
  for (auto& work = resolve_stream(stream).work; !work.empty(); work.pop_front()) work.front()();
}

template <typename Action>
CUresult dispatch(const char* name, Action action, bool needs_context = true) {
  const std::lock_guard lock(get_state().mutex);
  count(name);
  if (const int64_t planned = std::exchange(get_counter(std::string("fail ") + name), 0))
    return static_cast<CUresult>(planned);
  if (needs_context && !has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if constexpr (std::is_void_v<decltype(action())>) {
    action();
    return CUDA_SUCCESS;
  } else {
    return action();
  }
}

void* to_pointer(CUdeviceptr address) { return __builtin_bit_cast(void*, address); }

bool is_allocated(CUdeviceptr address, size_t bytes) {
  const auto next = get_state().allocations.upper_bound(address);
  return next != get_state().allocations.begin() &&
         address + bytes <= std::prev(next)->first + std::prev(next)->second;
}

CUresult copy(const char* name, void* to, const void* from, size_t bytes, CUstream stream,
              std::initializer_list<CUdeviceptr> on_device) {
  return dispatch(name, [&] {
    for (const CUdeviceptr address : on_device) {
      if (!is_allocated(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
    }
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
    return CUDA_SUCCESS;
  });
}

CUresult configure_node(const CUDA_KERNEL_NODE_PARAMS& params, CUgraphNode_st& node) {
  if (params.func->context != contexts.back()) return CUDA_ERROR_INVALID_HANDLE;
  if (params.gridDimX == 0 ||
      params.gridDimY * params.gridDimZ * params.blockDimY * params.blockDimZ != 1 ||
      params.blockDimX > 1024 || params.func->arguments > kMaxArguments) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  node = {*params.func, params.gridDimX, params.blockDimX, {}, node.position};
  for (size_t i = 0; i < params.func->arguments; ++i)
    std::memcpy(&node.arguments[i], params.kernelParams[i], sizeof(int64_t));
  return CUDA_SUCCESS;
}

void launch(const CUgraphNode_st& node, CUstream stream) {
  enqueue(stream, [node] {
    Blocks::instance().run(node.function.code, node.blocks, node.threads, node.arguments);
  });
}

}  // namespace

void enqueue(CUstream stream, std::function<void()> work) {
  const std::lock_guard lock(get_state().mutex);
  resolve_stream(stream).work.push_back(std::move(work));
}
void count(const char* what) {
  const std::lock_guard lock(get_state().mutex);
  ++get_counter(what);
}
bool has_context() { return !contexts.empty(); }

}  // namespace simulator

using namespace simulator;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void simulator_barrier() { Blocks::instance().barrier(); }
const char* simulator_exchange(const void* value, size_t bytes) {
  return Blocks::instance().exchange(value, bytes);
}
int64_t* simulator_get_counter(const char* name) {
  const std::lock_guard lock(get_state().mutex);
  return &get_counter(name);
}
size_t simulator_count_pending(CUstream stream) { return resolve_stream(stream).work.size(); }
// For the modules that are loaded from now on.
void simulator_use_kernels(void* library) { get_state().kernels = library; }

CUresult cuInit(unsigned /*flags*/) {
  return dispatch(
      __func__, [] { return get_counter("devices") > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; },
      false);
}
CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_SIMULATED";
  return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "a simulated error";
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* devices) {
  return dispatch(__func__, [&] { *devices = static_cast<int>(get_counter("devices")); }, false);
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < get_counter("devices") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int capacity, CUdevice /*device*/) {
  std::snprintf(name, capacity, "Simulated GPU");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const auto both = static_cast<int>(get_counter("architecture"));
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? both / 10 : both % 10;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return dispatch(__func__, [&] { *context = &get_state().contexts[device]; }, false);
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return dispatch(__func__, [&] { contexts.push_back(context); }, false);
}
CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return dispatch(__func__, [] { contexts.pop_back(); });
}
CUresult cuCtxSynchronize() {
  return dispatch(__func__, [] {
    for (CUstream stream : get_state().streams) drain(stream);
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return dispatch(__func__, [&] {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > static_cast<size_t>(get_counter("memory") - get_counter("allocated")))
      return CUDA_ERROR_OUT_OF_MEMORY;
    // Uninitialized memory reads as NaN.
    void* memory = std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0xFF, bytes);
    get_state().allocations[*address = reinterpret_cast<CUdeviceptr>(memory)] = bytes;
    get_counter("allocated") += static_cast<int64_t>(bytes);
    return CUDA_SUCCESS;
  });
}
CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return dispatch(__func__, [&] {
    *total_bytes = get_counter("memory");
    *free_bytes = get_counter("memory") - get_counter("allocated");
  });
}
CUresult cuMemFree(CUdeviceptr address) {
  return dispatch(__func__, [&] {
    get_counter("allocated") -=
        static_cast<int64_t>(get_state().allocations.extract(address).mapped());
    std::free(to_pointer(address));
  });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(__func__, to_pointer(to), from, bytes, stream, {to});
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to, to_pointer(from), bytes, stream, {from});
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to_pointer(to), to_pointer(from), bytes, stream, {to, from});
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return dispatch(__func__, [&] {
    *stream = get_state().streams.emplace_back(
        new CUstream_st{{}, static_cast<uint64_t>(get_counter("cuStreamCreate"))});
  });
}
CUresult cuStreamDestroy(CUstream stream) {
  return dispatch(__func__, [&] {
    drain(stream);
    std::erase(get_state().streams, stream);
    delete stream;
  });
}
CUresult cuStreamSynchronize(CUstream stream) {
  return dispatch(__func__, [&] { drain(stream); });
}
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return dispatch(__func__, [&] { *id = resolve_stream(stream).id; });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return dispatch(__func__, [&] { *event = new CUevent_st; });
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return dispatch(__func__, [&] {
    event->stream = stream;
    enqueue(stream, [seconds = event->seconds] {
      *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
                     .count();
    });
  });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return dispatch(__func__, [&] {
    enqueue(stream, [event = *event] {
      if (*event.seconds < 0) drain(event.stream);
    });
  });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  *milliseconds = static_cast<float>((*second->seconds - *first->seconds) * 1e3);
  return *first->seconds < 0 || *second->seconds < 0 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) {
  return dispatch(__func__, [&] { delete event; });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return dispatch(__func__, [&] {
    const auto* header = static_cast<const Elf64_Ehdr*>(image);
    const bool is_cubin = std::memcmp(image, ELFMAG, SELFMAG) == 0;
    if (is_cubin && header->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
    count(is_cubin ? "cubins" : "ptx");
    const auto* bytes = static_cast<const char*>(image);
    *module =
        new CUmod_st{{bytes, is_cubin ? header->e_shoff : std::strlen(bytes)}, get_state().kernels};
    return CUDA_SUCCESS;
  });
}
CUresult cuModuleUnload(CUmodule module) {
  return dispatch(__func__, [&] { delete module; });
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return dispatch(__func__, [&] {
    if (module->image.find(name) == std::string_view::npos) return CUDA_ERROR_NOT_FOUND;
    const void* arguments = dlsym(module->kernels, (std::string(name) + "_arguments").c_str());
    *function = &module->functions.emplace_back(CUfunc_st{
        dlsym(module->kernels, name), *static_cast<const size_t*>(arguments), contexts.back()});
    return CUDA_SUCCESS;
  });
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute /*attribute*/, CUfunction /*kernel*/) {
  return dispatch(__func__, [&] { *value = 80; });
}
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width,
                        unsigned height, unsigned depth, unsigned shared, CUstream stream,
                        void** arguments, void** /*extra*/) {
  return dispatch(__func__, [&] {
    CUgraphNode_st node{};
    const CUresult result =
        configure_node({function, x, y, z, width, height, depth, shared, arguments}, node);
    if (result == CUDA_SUCCESS) launch(node, stream);
    return result;
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return dispatch(__func__, [&] { *graph = new CUgraph_st; });
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* params) {
  return dispatch(__func__, [&] {
    // Without this edge, two kernels could run at once.
    if (!graph->nodes.empty() && (count != 1 || *after != &graph->nodes.back()))
      return CUDA_ERROR_INVALID_VALUE;
    *node = &graph->nodes.emplace_back(CUgraphNode_st{.position = graph->nodes.size()});
    return configure_node(*params, **node);
  });
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return dispatch(__func__, [&] { *executable = new CUgraphExec_st{graph->nodes}; });
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* params) {
  return dispatch(__func__,
                  [&] { return configure_node(*params, graph->nodes.at(node->position)); });
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return dispatch(__func__, [&] {
    for (const CUgraphNode_st& node : graph->nodes) launch(node, stream);
  });
}
CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return dispatch(__func__, [&] { delete graph; });
}
CUresult cuGraphDestroy(CUgraph graph) {
  return dispatch(__func__, [&] { delete graph; });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
