#include "runtime/devices/launch_queue.h"

#include <algorithm>

namespace tensmith::runtime {

void LaunchQueue::add(const TensmithDeviceLaunch& launch) {
  launches_.push_back(launch);
  key_.insert(key_.end(), {reinterpret_cast<int64_t>(launch.kernel), launch.blocks});
  key_.insert(key_.end(), launch.arguments, launch.arguments + launch.size_count);
  arguments_.insert(arguments_.end(), launch.arguments,
                    launch.arguments + launch.size_count + launch.address_count);
}

void LaunchQueue::flush(TensmithStream* stream) {
  const int64_t* next = arguments_.data();
  for (TensmithDeviceLaunch& launch : launches_) {
    launch.arguments = next;
    next += launch.size_count + launch.address_count;
  }
  if (TensmithDeviceGraph* graph = get_or_create_graph()) {
    device_.call<&DeviceTable::replay_graph>(stream, graph);
  } else {
    for (const TensmithDeviceLaunch& launch : launches_)
      device_.call<&DeviceTable::launch>(stream, &launch);
  }
  discard();
}

void LaunchQueue::discard() {
  launches_.clear();
  key_.clear();
  arguments_.clear();
}

TensmithDeviceGraph* LaunchQueue::get_or_create_graph() {
  constexpr size_t kMinGraphLaunches = 3;
  constexpr size_t kMaxCachedSequences = 256;
  if (device_.table().create_graph == nullptr || launches_.size() < kMinGraphLaunches)
    return nullptr;
  const auto entry = std::ranges::find(sequences_, key_, &LaunchSequence::key);
  if (entry == sequences_.end()) {
    if (sequences_.size() == kMaxCachedSequences) sequences_.pop_back();
    sequences_.push_front({key_});
    return nullptr;
  }
  sequences_.splice(sequences_.begin(), sequences_, entry);
  // Moved out of the cache, so that a partially updated graph is destroyed on failure.
  std::shared_ptr<TensmithDeviceGraph> graph = std::move(entry->graph);
  if (!graph) {
    std::vector<const TensmithDeviceLaunch*> launch_pointers;
    launch_pointers.reserve(launches_.size());
    for (const TensmithDeviceLaunch& launch : launches_) launch_pointers.push_back(&launch);
    graph = device_.create_object<TensmithDeviceGraph, &DeviceTable::create_graph,
                                  &DeviceTable::destroy_graph>(launch_pointers.data(),
                                                               std::ssize(launch_pointers));
    entry->arguments = arguments_;
  }
  for (int64_t i = 0; i < std::ssize(launches_); ++i) {
    const TensmithDeviceLaunch& launch = launches_[i];
    const std::span current_arguments(launch.arguments, launch.size_count + launch.address_count);
    const auto cached_arguments = entry->arguments.begin() + (launch.arguments - arguments_.data());
    if (std::equal(current_arguments.begin(), current_arguments.end(), cached_arguments)) continue;
    device_.call<&DeviceTable::update_graph>(graph.get(), i, &launch);
    std::ranges::copy(current_arguments, cached_arguments);
  }
  entry->graph = std::move(graph);
  return entry->graph.get();
}

}  // namespace tensmith::runtime
