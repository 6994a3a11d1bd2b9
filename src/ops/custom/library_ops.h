// Custom operators from shared libraries: each call becomes one External node.
#pragma once

#include "ops/custom/registry.h"

namespace tensmith::user_ops {

// With `search_libraries`, finds and loads the library if it is not loaded yet.
std::optional<Operator> find_library_operator(const std::string& name, bool search_libraries);

}  // namespace tensmith::user_ops
