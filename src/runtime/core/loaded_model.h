#pragma once

#include <tensmith/model_abi.h>

#include "runtime/core/arena.h"
#include "runtime/core/thread_pool.h"

namespace tensmith::runtime {

class Offloads;

// A loaded model and the resources shared by its calls.
struct LoadedModel {
  explicit LoadedModel(ThreadPool& thread_pool) : pool(thread_pool) {}

  // Checks that this runtime and CPU support the model, and selects its variant.
  bool initialize(const TensmithModel& descriptor, bool verify_checksums, Error& error);

  TensmithModel model{};  // A copy; members absent from an older descriptor are zero.
  const TensmithVariant* variant = nullptr;
  ThreadPool& pool;
  ArenaCache arenas;
  const Offloads* offloads = nullptr;  // Always null in the embedded runtime.
};

}  // namespace tensmith::runtime
