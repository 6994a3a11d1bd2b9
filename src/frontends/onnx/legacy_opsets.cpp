#include "frontends/onnx/legacy_opsets.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

std::optional<int64_t> find_int_attribute(const Node& node, std::string_view name) {
  const auto it = node.attributes.find(name);
  if (it == node.attributes.end()) return std::nullopt;
  const auto* value = std::get_if<int64_t>(&it->second);
  if (value == nullptr) throw_invalid_input("the attribute {} has the wrong type", name);
  return *value;
}

// The axis of input 0 that is aligned with axis 0 of input 1.
std::optional<int64_t> find_broadcast_axis(const Node& node, const ir::Values& inputs) {
  if (node.op_type == "PRelu") {
    return inputs[1].rank() == 1 && inputs[0].rank() > 1 ? std::optional(1) : std::nullopt;
  }
  return find_int_attribute(node, "broadcast").value_or(0) != 0 ? find_int_attribute(node, "axis")
                                                                : std::nullopt;
}

}  // namespace

int64_t get_min_opset(const Node& node) {
  static const std::map<std::string_view, int64_t> min_opsets = {
      {"Cast", 6},    {"Concat", 4}, {"GlobalLpPool", 2}, {"GRU", 3},  {"LpPool", 2},   {"Pad", 2},
      {"Reshape", 5}, {"Selu", 6},   {"Split", 2},        {"Tile", 6}, {"Upsample", 7},
  };
  if (!node.domain.empty()) return 0;
  const auto it = min_opsets.find(node.op_type);
  return it == min_opsets.end() ? 1 : it->second;
}

ir::Values convert_legacy_broadcast(const Node& node, int64_t opset, ir::Values inputs) {
  if (opset >= 7 || !node.domain.empty() || inputs.size() != 2 || !inputs[0] || !inputs[1]) {
    return inputs;
  }
  const auto axis = find_broadcast_axis(node, inputs);
  if (!axis) return inputs;
  const int rank = inputs[0].rank() - ops::normalize_axis(*axis, inputs[0].rank());
  if (inputs[1].rank() > rank) {
    throw_invalid_input("cannot broadcast {} to {} from axis {}", to_string(inputs[1].type()),
                        to_string(inputs[0].type()), *axis);
  }
  inputs[1] = ops::unsqueeze(inputs[1], iota_vector(inputs[1].rank(), rank));
  return inputs;
}

}  // namespace tensmith::onnx
