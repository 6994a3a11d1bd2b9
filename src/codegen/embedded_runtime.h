// The runtime that is linked into standalone models: see src/runtime/embedded.
#pragma once

#include <string_view>

#include "codegen/target.h"

namespace tensmith::codegen {

// Returns the contents of an object file.
std::string_view get_embedded_runtime(const LlvmTarget& target);
// The C declarations that the headers of all models share.
std::string_view get_shared_c_types();

}  // namespace tensmith::codegen
