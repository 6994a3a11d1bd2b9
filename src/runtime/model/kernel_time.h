#pragma once

#include <tensmith/model_abi.h>
#include <tensmith/runtime.h>

namespace tensmith::runtime {

inline KernelTime create_kernel_time(const TensmithModel& model, const TensmithVariant& variant,
                                     const TensmithLaunch& launch, double start, double seconds) {
  const TensmithStep& step = variant.steps[launch.step];
  KernelTime time{step.kernel, step.nodes, step.argument_shapes, launch.operations,
                  seconds,     start,      launch.weight_bytes,  launch.data_bytes};
  if (model.step_details != nullptr) {
    const TensmithStepDetails& details = model.step_details[launch.step];
    time.source_nodes.assign(details.source_nodes,
                             details.source_nodes + details.source_node_count);
    time.peak_speedup = details.peak_speedup;
  } else {
    // A library of the first release has only the display text and the kernel's name.
    time.source_nodes = {time.nodes};
    time.peak_speedup = time.kernel.starts_with("paired") ? 1.5 : 1;
  }
  return time;
}

}  // namespace tensmith::runtime
