#include "frontends/aten/custom_ops.h"

#include "ops/custom/registry.h"

namespace tensmith::aten {
namespace {

user_ops::Attribute convert_attribute(Context context, const std::string& name,
                                      const Argument& argument) {
  auto is_string = [](const Argument& item) { return item.as<std::string>() != nullptr; };
  auto is_float = [](const Argument& item) { return item.as<double>() != nullptr; };
  const auto* items = argument.as<std::vector<Argument>>();
  if (items == nullptr) {
    if (is_string(argument)) return context.get_string(name);
    if (is_float(argument) || context.get_tensor(name).dtype().is_float())
      return context.get_float(name);
    return context.get_int(name);
  }
  if (std::ranges::all_of(*items, is_string))
    return map(*items, [](const Argument& item) { return *item.as<std::string>(); });
  if (std::ranges::any_of(*items, is_float)) return context.get_floats(name);
  return context.get_ints(name);
}

}  // namespace

Converter find_custom_op_converter(const Node& node) {
  constexpr std::string_view kOverload = ".default";
  if (!node.target.ends_with(kOverload)) return {};
  std::string name = node.target.substr(0, node.target.size() - kOverload.size());
  const size_t dot = name.find('.');
  if (dot == std::string::npos) return {};
  const auto custom_op = user_ops::find_operator(name.replace(dot, 1, "::"));
  if (!custom_op) return {};
  return [&node, build = custom_op->build](Context context) -> Results {
    user_ops::OperatorCall call{context.graph()};
    for (const std::string& input : node.tensor_arguments)
      call.inputs = concatenate(
          call.inputs, context.has_argument(input) ? context.get_tensors(input) : Values(1));
    for (const auto& [name, argument] : node.arguments) {
      if (context.has_argument(name) && !contains(node.tensor_arguments, name))
        call.attributes.emplace(name, convert_attribute(context, name, argument));
    }
    Values outputs = build(call);
    if (outputs.size() != context.get_result_count()) {
      throw_invalid_input("the custom op returns {} output(s), but PyTorch expects {}",
                          outputs.size(), context.get_result_count());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (context.is_result_used(i) && outputs[i].rank() != std::ssize(node.results[i]->shape)) {
        throw_invalid_input("output {} of the custom op is {}, but PyTorch expects rank {}", i,
                            to_string(outputs[i].type()), node.results[i]->shape.size());
      }
    }
    return outputs;
  };
}

}  // namespace tensmith::aten
