#include "codegen/gpu/device_code.h"

#include "codegen/gpu/common/dialect.h"
#include "codegen/gpu/cuda/nvrtc.h"
#include "support/containers.h"
#include "support/parallel_jobs.h"

namespace tensmith::codegen::gpu {

std::string generate_device_source(const ir::Program& program, const DeviceTarget& target) {
  return print_kernels(program.kernels, target.kind == "cuda" ? kCuda : kOpenCl);
}

DeviceCode compile_for_device(const ir::Program& program, const DeviceTarget& target,
                              int job_count) {
  const size_t kernels = program.kernels.size();
  DeviceCode code{.kind = target.kind, .kernel_module_indices = std::vector<int>(kernels)};
  if (target.kind != "cuda") {
    code.modules = {{{"opencl-c", 0, generate_device_source(program, target)}}};
    return code;
  }

  // Separate modules compile in parallel.
  constexpr size_t kKernelsPerModule = 8;
  std::vector<std::string> sources;
  for (size_t i = 0; i < kernels; ++i) {
    if (i % kKernelsPerModule == 0) {
      sources.push_back(print_kernels(
          std::span(program.kernels).subspan(i, std::min(kKernelsPerModule, kernels - i)), kCuda));
    }
    code.kernel_module_indices[i] = static_cast<int>(sources.size() - 1);
  }
  const std::vector<int>& architectures = target.architectures;
  std::vector<CudaCode> results(sources.size() * architectures.size());
  run_parallel_jobs(results.size(), job_count, [&](size_t i) {
    results[i] =
        compile_cuda(sources[i / architectures.size()], architectures[i % architectures.size()]);
  });

  code.modules.resize(sources.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const int architecture = architectures[i % architectures.size()];
    std::vector<ModuleImage>& images = code.modules[i / architectures.size()];
    // The driver compiles the oldest architecture's PTX for any newer GPU that has no cubin.
    if (images.empty()) images.push_back({"ptx", architecture, std::move(results[i].ptx)});
    images.push_back({"cubin", architecture, std::move(results[i].cubin)});
    code.log += results[i].log;
  }
  return code;
}

}  // namespace tensmith::codegen::gpu
