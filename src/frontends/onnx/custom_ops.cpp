#include "frontends/onnx/custom_ops.h"

#include "ops/custom/registry.h"

namespace tensmith::onnx {
namespace {

user_ops::Attribute convert_attribute(const std::string& name, const Attribute& attribute) {
  return std::visit(
      [&]<typename T>(const T& value) -> user_ops::Attribute {
        if constexpr (std::is_same_v<T, std::vector<float>>) {
          return std::vector<double>(value.begin(), value.end());
        } else if constexpr (std::is_constructible_v<user_ops::Attribute, T>) {
          return value;
        } else {
          throw_unsupported("the attribute {} must be a number, a string or a list of those", name);
        }
      },
      attribute);
}

}  // namespace

Converter find_custom_op_converter(const Node& node) {
  if (node.domain.empty()) return {};
  const auto custom_op = user_ops::find_operator(node.domain + "::" + node.op_type);
  if (!custom_op) return {};
  return [build = custom_op->build](const NodeContext& context) -> Results {
    user_ops::OperatorCall call{context.graph(),
                                map(iota_vector(0, context.input_count()),
                                    [&](int i) { return context.get_optional_input(i); })};
    for (const auto& [name, value] : context.attributes())
      call.attributes.emplace(name, convert_attribute(name, value));
    Values outputs = build(call);
    if (context.output_count() > outputs.size()) {
      throw_invalid_input("the custom operator has {} output(s), but the node has {}",
                          outputs.size(), context.output_count());
    }
    return outputs;
  };
}

}  // namespace tensmith::onnx
