#pragma once

#include <tensmith/model_abi.h>

#include <memory>
#include <string>

namespace tensmith::runtime {

// The library stays loaded for as long as the pointer lives. `verify` covers all but the weights.
std::shared_ptr<const TensmithModel> open_model_library(const std::string& path, bool verify);

}  // namespace tensmith::runtime
