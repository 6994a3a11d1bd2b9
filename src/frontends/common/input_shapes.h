#pragma once

#include "frontends/frontend.h"

namespace tensmith::frontends {

// An input's name and its rank, which is nullopt if every rank is accepted.
using InputRank = std::pair<std::string, std::optional<size_t>>;

// Throws InvalidInput unless each of `shapes` names one of `inputs` and has its rank.
void validate_input_shapes(const InputShapes& shapes, const std::vector<InputRank>& inputs);

// A new variable for a dynamic dimension that has no name in the model.
ir::SymInt create_input_size(const std::string& input_name, size_t axis);

}  // namespace tensmith::frontends
