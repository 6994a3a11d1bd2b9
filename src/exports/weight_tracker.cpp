// The weight tracker as a packed function.
#include "weight_tracking/weight_tracker.h"

#include <tensmith/ffi.h>

#include "exports/error_translation.h"

namespace tensmith::driver {
namespace {

// The function takes tensors and returns the fields of WeightTracker::Result, with the
// fingerprints as one string of bytes.
ffi::Function create_weight_tracker(int thread_count) {
  const auto tracker = std::make_shared<weight_tracking::WeightTracker>(thread_count);
  return ffi::Function([tracker](std::span<const ffi::AnyView> arguments) -> ffi::Any {
    std::vector<const DLTensor*> tensors;
    tensors.reserve(arguments.size());
    for (const ffi::AnyView& argument : arguments)
      tensors.push_back(argument.as<const DLTensor*>());
    const auto result =
        call_with_error_translation([&] { return tracker->compute_fingerprints(tensors); });
    const std::string_view fingerprints(reinterpret_cast<const char*>(result.fingerprints.data()),
                                        std::span(result.fingerprints).size_bytes());
    return ffi::Array{ffi::Bytes(fingerprints), result.hashed_byte_count, result.has_armed_watch};
  });
}

}  // namespace
}  // namespace tensmith::driver

TENSMITH_EXPORT(create_weight_tracker, tensmith::driver::create_weight_tracker);
