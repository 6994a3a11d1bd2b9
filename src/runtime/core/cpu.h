// Detects the CPU cores and ISA features available to this process.
#pragma once

#include "runtime/core/error.h"

namespace tensmith::runtime {

// Physical cores in the affinity mask, capped by the cgroup's CPU quota.
int count_available_cores();
// Caps `cores` by the cgroup CPU quotas. `root` is the directory containing /proc and /sys.
int apply_cgroup_quotas(int cores, const char* root);

// Whether the CPU has all of the space-separated `features`. Unsupported and unknown features are
// appended to `missing`.
bool has_cpu_features(const char* features, Error* missing = nullptr);

}  // namespace tensmith::runtime
