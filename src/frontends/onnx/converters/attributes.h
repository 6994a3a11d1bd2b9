// Attribute and shape accessors shared by several converter files.
#pragma once

#include "frontends/onnx/converter.h"

namespace tensmith::onnx {

// Maps the string attribute `name` to its value in `options`. The first option is the default.
template <typename T>
T get_enum_attribute(const NodeContext& node, std::string_view name,
                     const std::vector<std::pair<std::string, T>>& options) {
  const std::string actual = node.get_string(name, options[0].first);
  for (const auto& [text, enum_value] : options) {
    if (text == actual) return enum_value;
  }
  throw_invalid_input(
      "{} is {:?}, but must be one of {}", name, actual,
      join(options, ", ", [](const auto& option) { return fmt::format("{:?}", option.first); }));
}

// Returns `default_value` if the attribute `name` is absent.
inline ir::DType get_dtype_attribute(const NodeContext& node, std::string_view name,
                                     ir::DType default_value) {
  return node.has_attribute(name) ? to_dtype(node.get_attribute<int64_t>(name)) : default_value;
}

// Checks that no extent is negative.
inline Shape validate_shape(ir::Graph& graph, Shape extents) {
  for (const SymInt& extent : extents) {
    ops::require_nonnegative(graph, extent,
                             "shape dimensions must be non-negative, got " + to_string(extents));
  }
  return extents;
}

}  // namespace tensmith::onnx
