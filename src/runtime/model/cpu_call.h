// CPU calls of tensmith::Model: wraps the core's ModelCall with exceptions and C++ outputs.
#pragma once

#include <tensmith/runtime.h>

#include "runtime/core/loaded_model.h"

namespace tensmith::runtime {

// `outputs` must have one entry per model output. If `times` is not null, each launch is profiled.
void call_model(LoadedModel& session, Model::Inputs inputs, std::span<ffi::Tensor> outputs,
                std::vector<KernelTime>* times);
void call_model(LoadedModel& session, Model::Inputs inputs, Model::Outputs outputs);
void call_model(LoadedModel& session, Model::Inputs inputs, const Model::OutputAllocator& allocate);

}  // namespace tensmith::runtime
