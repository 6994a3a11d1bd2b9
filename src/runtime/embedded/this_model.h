// The files in this directory are linked into each model, with the core, to make it standalone.
#pragma once

#include "runtime/core/loaded_model.h"

extern "C" [[gnu::visibility("hidden")]] const TensmithModel tensmith_this_model;

// The model that this code is linked into, with a dedicated thread pool.
struct TensmithSession : tensmith::runtime::HeapObject {
  // Null on failure.
  static TensmithSession* open(int threads, tensmith::runtime::Error& error);

  explicit TensmithSession(int threads) : pool(threads) {}

  tensmith::runtime::ThreadPool pool;
  tensmith::runtime::LoadedModel loaded_model{pool};
};
