// A program's kernels in the formats that a device loads.
#pragma once

#include <string>
#include <vector>

#include "ir/program/program.h"

namespace tensmith::codegen::gpu {

struct DeviceTarget {
  std::string kind;                // The name of a device table.
  std::vector<int> architectures;  // For CUDA, ascending: 80 is sm_80.
};

struct ModuleImage {
  std::string format;  // "cubin", "ptx" or "opencl-c".
  int architecture;
  std::string bytes;
};

struct DeviceCode {
  std::string kind;
  // Each module has several alternative images of its kernels, of which the device loads one.
  std::vector<std::vector<ModuleImage>> modules;
  std::vector<int> kernel_module_indices;
  bool is_native = false;  // If set, the kernels are CPU code, listed in one module.
  std::string log;
};

std::string generate_device_source(const ir::Program& program, const DeviceTarget& target);
DeviceCode compile_for_device(const ir::Program& program, const DeviceTarget& target,
                              int job_count);

}  // namespace tensmith::codegen::gpu
