#include "frontends/common/input_shapes.h"

#include "support/containers.h"

namespace tensmith::frontends {

void validate_input_shapes(const InputShapes& shapes, const std::vector<InputRank>& inputs) {
  for (const auto& [name, sizes] : shapes) {
    const auto input = std::ranges::find(inputs, name, &InputRank::first);
    if (input == inputs.end()) {
      throw_invalid_input(
          "a shape is specified for {:?}, but the model's inputs are {}", name,
          join(inputs, ", ", [](const auto& i) { return fmt::format("{:?}", i.first); }));
    }
    if (const size_t rank = input->second.value_or(sizes.size()); rank != sizes.size()) {
      throw_invalid_input("input {:?} has {} dimensions, but the specified shape has {}", name,
                          rank, sizes.size());
    }
  }
}

ir::SymInt create_input_size(const std::string& input_name, size_t axis) {
  return ir::SymInt::create_size(fmt::format("{}[{}]", input_name, axis));
}

}  // namespace tensmith::frontends
