// Batches launches, and submits a repeated sequence as one device graph. Sequences are keyed by
// kernels and sizes, so each shape, branch and loop body has its own graph; changed addresses are
// patched in.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "runtime/devices/device.h"

namespace tensmith::runtime {

class LaunchQueue {
 public:
  explicit LaunchQueue(const DeviceContext& device) : device_(device) {}

  void add(const TensmithDeviceLaunch& launch);
  void flush(TensmithStream* stream);
  void discard();

 private:
  struct LaunchSequence {
    std::vector<int64_t> key;
    std::vector<int64_t> arguments;
    std::shared_ptr<TensmithDeviceGraph> graph;
  };

  // Null if the launches should be submitted individually.
  TensmithDeviceGraph* get_or_create_graph();

  const DeviceContext& device_;
  std::vector<TensmithDeviceLaunch> launches_;
  std::vector<int64_t> key_;
  std::vector<int64_t> arguments_;
  std::list<LaunchSequence> sequences_;  // LRU order, most recent first.
};

}  // namespace tensmith::runtime
