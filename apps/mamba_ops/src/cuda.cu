// Launches the CUDA kernels.
#include <cuda_runtime.h>

#include "cuda_kernels.cuh"

namespace mamba {
namespace {

template <class Problem>
void launch_kernel(const op::Context& context, void (*kernel)(Problem), int64_t threads,
                   Problem problem) {
  constexpr int64_t kMaxBlocks = 1 << 20;
  const int64_t blocks = (threads + kThreads - 1) / kThreads;
  void* arguments[] = {&problem};
  const cudaError_t error =
      cudaLaunchKernel(kernel, static_cast<unsigned>(blocks < kMaxBlocks ? blocks : kMaxBlocks),
                       kThreads, arguments, 0, static_cast<cudaStream_t>(context.stream()));
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace

void Cuda::run(const op::Context& context, const Norm& norm) {
  launch_kernel(context, normalize, norm.rows * kThreads, norm);
}

void Cuda::run(const op::Context& context, const Convolution& convolution) {
  launch_kernel(context, convolve, convolution.batch * convolution.channels * convolution.length,
                convolution);
}

void Cuda::run(const op::Context& context, const Scan& scan) {
  launch_kernel(context, scan_warps, scan.batch * scan.channels * kWarp, scan);
}

}  // namespace mamba
