#include "codegen/gpu/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <memory>

#include "support/cancellation.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::codegen::gpu {
namespace {

void* open_nvrtc() {
  const char* home = std::getenv("CUDA_HOME");
  for (const std::string& directory :
       {std::string(), std::string(home != nullptr ? home : "/usr/local/cuda") + "/lib64/"}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = dlopen((directory + name).c_str(), RTLD_NOW)) return library;
    }
  }
  throw_unsupported(
      "the cuda target needs NVRTC 12 or 13, which is not installed: run `pip install "
      "'tensmith[cuda]'` or set CUDA_HOME to a CUDA Toolkit. The target llvm runs on the CPU");
}

void* get_nvrtc_function(const char* name) {
  static void* const library = open_nvrtc();
  void* function = dlsym(library, name);
  if (function == nullptr) throw_unsupported("the NVRTC library does not export {}", name);
  return function;
}

#define NVRTC(function) reinterpret_cast<decltype(&(function))>(get_nvrtc_function(#function))

void check_status(nvrtcResult status, const std::string& log = "") {
  if (status == NVRTC_SUCCESS) return;
  throw InternalError(
      fmt::format("NVRTC failed with {}\n{}", NVRTC(nvrtcGetErrorString)(status), log));
}

std::pair<int, int> get_nvrtc_version() {
  std::pair<int, int> version;
  check_status(NVRTC(nvrtcVersion)(&version.first, &version.second));
  return version;
}

// Text outputs include the null terminator.
std::string get_program_output(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size,
                               decltype(&nvrtcGetPTX) get_bytes) {
  size_t size = 0;
  check_status(get_size(program, &size));
  std::string bytes(size, '\0');
  check_status(get_bytes(program, bytes.data()));
  return bytes;
}

}  // namespace

void check_cuda_architecture(int architecture) {
  int count = 0;
  check_status(NVRTC(nvrtcGetNumSupportedArchs)(&count));
  std::vector<int> supported(count);
  check_status(NVRTC(nvrtcGetSupportedArchs)(supported.data()));
  if (contains(supported, architecture)) return;
  throw_invalid_input(
      "NVRTC cannot compile for sm_{}; the supported architectures are {}", architecture,
      join(supported, ", ", [](int number) { return fmt::format("sm_{}", number); }));
}

CudaCode compile_cuda(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check_status(
      NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "model.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, NVRTC(nvrtcDestroyProgram));

  // Only the graph's explicit multiply-adds become FMAs.
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options = {target.c_str(), "--std=c++17", "--fmad=false",
                                      "--disable-warnings", "--ptxas-options=-v"};
  if (get_nvrtc_version() >= std::pair(12, 9)) {
    // NVRTC's cache initializes the driver, which breaks a later fork, and omits the spill log.
    options.push_back("--no-cache");
    auto poll = [](void* cancellation, void* /*reserved*/) {
      return cancellation != nullptr && static_cast<Cancellation*>(cancellation)->poll() ? 1 : 0;
    };
    check_status(NVRTC(nvrtcSetFlowCallback)(program, poll, Cancellation::get_current()));
  }
  const nvrtcResult status =
      NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());
  throw_if_cancelled();
  std::string log =
      get_program_output(program, NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog));
  std::erase(log, '\0');
  check_status(status, log);
  return {get_program_output(program, NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN)),
          get_program_output(program, NVRTC(nvrtcGetPTXSize), NVRTC(nvrtcGetPTX)), std::move(log)};
}

}  // namespace tensmith::codegen::gpu
