// A converter builds the graph IR for one node, which it reads through its frontend's Context.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/graph/graph.h"

namespace tensmith::frontends {

// Lets a converter return one value or several.
struct Results {
  Results(ir::Value value) : values{value} {}          // NOLINT(google-explicit-constructor)
  Results(ir::Values all) : values(std::move(all)) {}  // NOLINT(google-explicit-constructor)
  ir::Values values;
};

// By operator name.
template <typename Context>
using ConverterMap = std::map<std::string, std::function<Results(const Context&)>, std::less<>>;

}  // namespace tensmith::frontends
