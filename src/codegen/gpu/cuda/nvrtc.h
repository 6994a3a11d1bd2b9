// Compiles CUDA source with NVRTC, which is loaded on first use and needs no GPU.
#pragma once

#include <string>

namespace tensmith::codegen::gpu {

struct CudaCode {
  std::string cubin;
  std::string ptx;
  std::string log;  // Includes each kernel's register and spill counts.
};

// `architecture` is 80 for sm_80. Thread-safe.
CudaCode compile_cuda(const std::string& source, int architecture);
// Throws unless NVRTC can be loaded and supports `architecture`.
void check_cuda_architecture(int architecture);

}  // namespace tensmith::codegen::gpu
