#pragma once

#include <variant>

#include "target/cpu_target_info.h"
#include "target/gpu_target_info.h"

namespace tensmith::schedule {

using TargetInfo = std::variant<CpuTargetInfo, gpu::GpuTargetInfo>;

}  // namespace tensmith::schedule
