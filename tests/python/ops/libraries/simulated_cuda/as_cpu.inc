// Serves the example's CPU calls with its CUDA kernels.
#include "cuda.cu"

Position blockIdx;
Position threadIdx;
void simulator_barrier() { simulator::Blocks::instance().barrier(); }
const char* simulator_exchange(const void* value, size_t bytes) {
  return simulator::Blocks::instance().exchange(value, bytes);
}

namespace mamba {
void Cpu::run(const op::Context& context, const Norm& work) { Cuda::run(context, work); }
void Cpu::run(const op::Context& context, const Convolution& work) { Cuda::run(context, work); }
void Cpu::run(const op::Context& context, const Scan& work) { Cuda::run(context, work); }
}  // namespace mamba
