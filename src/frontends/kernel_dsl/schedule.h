// The user-specified loop schedule of a stage.
#pragma once

#include "frontends/kernel_dsl/expression_lowering.h"

namespace tensmith::kernel {

struct Schedule {
  using DeviceKind = ir::LoopNest::DeviceKind;
  struct Cache {
    TensorPtr tensor;
    std::optional<std::string> loop;  // Filled once per iteration of this loop, or once per task.
  };

  DeviceKind device;
  ir::LoopOrder order;
  Expr reduction;  // The reduction whose loops are in `order`, or null.
  std::vector<TensorPtr> readable;
  std::vector<Cache> caches;

  // Creates one loop per axis of the stage, and per axis of its unique outermost reduction.
  Schedule(const Tensor& tensor, DeviceKind for_device);

  std::pair<std::string, std::string> split(const std::string& loop, int64_t factor);
  void parallel(const std::string& loop);
  // `thread_axis` is "block" or "thread".
  void bind(const std::string& loop, const std::string& thread_axis);
  void cache(const TensorPtr& tensor, const std::optional<std::string>& loop);
};

// The stage's schedule for `device`, created on first use.
std::shared_ptr<Schedule> get_or_create_schedule(Tensor& tensor, Schedule::DeviceKind device);

// Adds a Nest that computes the stage with `schedule`; other devices use `fallback`. A kAny
// schedule lets the target choose the loops, and needs no fallback.
ir::Value add_nest(ir::Graph& graph, const Tensor& tensor, const Schedule& schedule,
                   const TensorValues& get_tensor_value, ir::Value fallback = {});

// Whether each element of a scan depends only on its predecessor along the scan axis.
bool is_elementwise_scan(const Stage& scan);

}  // namespace tensmith::kernel
