#pragma once

#include <map>

#include "ir/program/program.h"

namespace tensmith::passes {

// Binds state inputs to outputs by name; a `*` in both patterns matches the same substring.
// Guarantees: an output that appends to its input has the append axis first, as does that input, so
// that it can grow in place.
ir::Graph bind_state(const ir::Graph& graph, const std::map<std::string, std::string>& names,
                     std::vector<ir::StateBinding>& bindings);

}  // namespace tensmith::passes
