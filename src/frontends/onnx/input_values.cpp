#include "frontends/onnx/input_values.h"

#include "ir/program/plan.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

std::vector<ir::Scalar> convert_elements(const std::string& name, ir::DType dtype,
                                         const std::vector<int64_t>& integers,
                                         const std::vector<double>& floats) {
  auto throw_unrepresentable = [&](auto number) {
    throw_invalid_input("input {:?} has dtype {}, which cannot represent {}", name,
                        to_string(dtype), number);
  };
  if (!floats.empty()) {
    if (!dtype.is_float()) throw_unrepresentable(floats[0]);
    return map(floats, [&](double real) { return ir::Scalar::from_double(dtype, real); });
  }
  return map(integers, [&](int64_t integer) {
    const auto element = ir::Scalar::from_integer(dtype, integer);
    if (!dtype.is_float() && element.to_double() != static_cast<double>(integer))
      throw_unrepresentable(integer);
    return element;
  });
}

void check_shape(const InputDeclaration& input, const std::vector<int64_t>& shape) {
  auto is_compatible = [](const Dimension& declared, int64_t actual) {
    return !std::holds_alternative<int64_t>(declared) || std::get<int64_t>(declared) == actual;
  };
  if (input.shape && !input.shape->empty() &&
      !std::ranges::equal(*input.shape, shape, is_compatible)) {
    throw_invalid_input(
        "the value for input {:?} has the shape {}, which does not match its declared shape",
        input.name, to_string(ir::Shape(shape.begin(), shape.end())));
  }
}

// Marks the transitive dependencies of `values`, through operands and data-dependent sizes.
std::vector<bool> find_dependencies(const ir::Graph& graph, const ir::Values& values) {
  const ir::BindingOrder bindings(graph);
  std::vector<bool> is_dependency(graph.size());
  for (const ir::Value value : values) is_dependency[value.id()] = true;
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!is_dependency[id]) continue;
    const ir::Node& node = graph[id];
    for (const ir::NodeId operand : node.operands) is_dependency[operand] = true;
    const auto* sizes = node.as<ir::Sizes>();
    for (const ir::SymInt& size : sizes != nullptr ? sizes->values : node.shape()) {
      for_each_variable(size, [&](const ir::AtomPtr& variable) {
        const ir::NodeId binder = bindings.find_last_binding({ir::SymInt(variable)});
        if (binder >= 0) is_dependency[binder] = true;
      });
    }
  }
  return is_dependency;
}

}  // namespace

void bind_input_values(Model& model, const InputValues& values) {
  for (const auto& [name, value] : values) {
    const auto& [shape, integers, floats] = value;
    auto& inputs = model.initializers.contains(name) ? model.overridable_inputs : model.inputs;
    const auto input = std::ranges::find(inputs, name, &InputDeclaration::name);
    if (input == inputs.end())
      throw_invalid_input("values has an entry for {:?}, which is not an input of the model", name);
    check_shape(*input, shape);
    const ir::DType dtype = to_dtype(input->element_type);
    ir::Graph scratch;
    const ir::Value constant =
        scratch.add_constant(dtype, ir::Shape(shape.begin(), shape.end()),
                             convert_elements(name, dtype, integers, floats));
    model.initializers[name] = {input->element_type, shape,
                                constant.node().as<ir::Constant>()->data};
    inputs.erase(input);
  }
}

void throw_unbound_inputs(const ConstantRequired& error,
                          const std::vector<const ops::BodyBuilder*>& regions) {
  ir::Values values = {error.value};
  for (auto region = regions.rbegin(); region != regions.rend(); ++region) {
    values = (*region)->get_captured_values(find_dependencies((*region)->graph(), values));
  }
  std::vector<std::string> required_inputs;
  if (!values.empty()) {
    const ir::Graph& graph = values[0].graph();
    const std::vector<bool> is_dependency = find_dependencies(graph, values);
    for (const ir::NamedNode& input : graph.inputs()) {
      if (is_dependency[input.node]) required_inputs.push_back(input.name);
    }
  }
  if (required_inputs.empty()) {
    throw_unsupported("{}, but depends on {}", error.what(),
                      regions.empty() ? "dynamic sizes; specify the model's input shapes"
                                      : "dynamic sizes or on the state of a loop");
  }
  auto format_entry = [](const std::string& name) { return fmt::format("{:?}: ...", name); };
  throw InputValuesRequired(
      fmt::format(
          "{}, but depends on the model's inputs; specify values={{{}}} (tvmc: --input-values)",
          error.what(), join(required_inputs, ", ", format_entry)),
      required_inputs);
}

}  // namespace tensmith::onnx
