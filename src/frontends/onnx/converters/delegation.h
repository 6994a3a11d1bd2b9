// Utilities for converters that delegate to the converter of another operator.
#pragma once

#include "frontends/onnx/converter.h"

namespace tensmith::onnx {

// These do not promote low-precision floats; converter_table.cpp adds that.
Value convert_conv(const NodeContext& node);
Value convert_gemm(const NodeContext& node);
Results convert_max_pool(const NodeContext& node);
Value convert_qlinear_conv(const NodeContext& node);

// Converts the node as the operator `name`, with its own attributes and with `inputs`.
inline Values convert_as(const std::string& name, const NodeContext& node, const Values& inputs) {
  return get_converters().at(name)(node.replace_inputs(inputs)).values;
}

// Omitted inputs are empty Values.
inline Values get_optional_inputs(const NodeContext& node, size_t count) {
  Values inputs;
  for (size_t index = 0; index < count; ++index) inputs.push_back(node.get_optional_input(index));
  return inputs;
}

// [n, spatial..., c] to [n, c, spatial...], and back. An empty Value stays empty.
inline Value to_channels_first(Value x) {
  if (!x) return x;
  ops::require_rank_at_least(x, 3, "a channels-last input");
  return ops::move_axis(x, x.rank() - 1, 1);
}
inline Value to_channels_last(Value x) { return ops::move_axis(x, 1, x.rank() - 1); }

}  // namespace tensmith::onnx
