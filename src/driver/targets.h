#pragma once

#include <map>
#include <string>

#include "codegen/gpu/device_code.h"
#include "codegen/target.h"
#include "target/precision.h"
#include "target/target_info.h"

namespace tensmith::driver {

// The requested target: the kind "native" or "llvm", with the options mcpu, mtriple and mattr;
// "cuda", with the option arch; "opencl"; or the name of a device plugin.
struct TargetRequest {
  std::string kind = "native";
  std::map<std::string, std::string> options;
  std::map<std::string, std::string> host_options;  // For a device's host CPU.
  std::vector<std::string> backends;
  std::string precision = "float32";
};

struct CpuVariant {
  codegen::LlvmTarget code;
  schedule::CpuTargetInfo info;
};

struct CpuTarget {
  // In order of preference. The graph is optimized for the first, and scheduled for each.
  std::vector<CpuVariant> variants;
  std::string native_device;  // The plugin that runs the kernels, if one does.
};

struct GpuTarget {
  codegen::gpu::DeviceTarget code;
  schedule::gpu::GpuTargetInfo info;
  codegen::LlvmTarget host;
};

struct Target {
  std::string text;  // The canonical, host-independent target string.
  std::variant<CpuTarget, GpuTarget> processor;
  std::vector<std::string> backends;
  Precision precision = Precision::kFloat32;

  bool is_gpu() const { return std::holds_alternative<GpuTarget>(processor); }
  // The number of CPU threads that the kernels are partitioned for.
  int get_thread_count() const {
    return is_gpu() ? 1 : std::get<CpuTarget>(processor).variants[0].info.thread_count;
  }
};

// If `threads` is 0, work is partitioned for the host's core count.
Target resolve_target(const TargetRequest& request, int threads);

}  // namespace tensmith::driver
