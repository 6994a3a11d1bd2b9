#include "frontends/aten/reader.h"

#include <algorithm>
#include <set>

#include "frontends/aten/symbols.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::aten {
namespace {

std::string get_real_dtype(const std::string& dtype) {
  if (dtype == "complex64") return "float32";
  return dtype == "complex128" ? "float64" : dtype;
}

Type make_type(const std::string& dtype, decltype(Type::shape) shape) {
  const bool is_complex = get_real_dtype(dtype) != dtype;
  if (is_complex) shape.emplace_back(Polynomial{{2, {}}});
  return {get_real_dtype(dtype), std::move(shape), is_complex};
}

Type read_type(const ffi::AnyView& description) {
  auto [dtype, shape] = description.as<std::pair<std::string, decltype(Type::shape)>>();
  return make_type(dtype, std::move(shape));
}

Reference read_reference(const ffi::Map& description) {
  return {description.at("value").as<std::string>(), description.at("result").as<size_t>()};
}

Argument read_argument(const ffi::AnyView& description) {
  if (description.is_string()) return {description.as<std::string>()};
  switch (description.type()) {
    case kTensmithNone: return {};
    case kTensmithBool: return {description.as<bool>()};
    case kTensmithInt: return {description.as<int64_t>()};
    case kTensmithFloat: return {description.as<double>()};
    case kTensmithArray: return {map(description.as<ffi::Array>(), read_argument)};
    default: break;
  }
  const auto fields = description.as<ffi::Map>();
  if (fields.find("value")) return {read_reference(fields)};
  if (const auto real = fields.find("real"))
    return {std::complex(real->as<double>(), fields.at("imaginary").as<double>())};
  return {std::make_shared<const Function>(read_function(fields))};
}

Weight read_weight(const ffi::AnyView& description) {
  const auto tensor = std::make_shared<ffi::Tensor>(description.as<ffi::Tensor>());
  const DLTensor& memory = tensor->dl_tensor();
  if (memory.device.device_type != kDLCPU || !ffi::is_contiguous(memory)) {
    throw_invalid_input("weights must be contiguous and on the CPU");
  }
  auto to_polynomial = [](int64_t extent) { return std::optional(Polynomial{{extent, {}}}); };
  return {make_type(ffi::dtype_name(memory.dtype), map(tensor->shape(), to_polynomial)),
          {tensor, static_cast<const std::byte*>(ffi::first_element(memory))}};
}

Node read_node(const ffi::AnyView& description) {
  const auto fields = description.as<ffi::Map>();
  Node node{.name = fields.at("name").as<std::string>(),
            .target = fields.at("target").as<std::string>(),
            .promoted_dtype = get_real_dtype(fields.at("working_dtype").as<std::string>())};
  for (const auto& [name, argument] : fields.at("arguments").as<ffi::Map>()) {
    node.arguments.emplace(name.as<std::string>(), read_argument(argument));
  }
  if (const auto names = fields.find("tensor_arguments"))
    node.tensor_arguments = names->as<std::vector<std::string>>();
  for (const ffi::AnyView& type : fields.at("results").as<ffi::Array>()) {
    node.results.push_back(type.is_none() ? std::nullopt : std::optional(read_type(type)));
  }
  return node;
}

using ResultSet = std::set<std::pair<std::string, size_t>>;

void mark_complex_references(Argument& argument, const ResultSet& complex_results) {
  if (auto* reference = std::get_if<Reference>(&argument.content)) {
    reference->is_complex = complex_results.contains({reference->name, reference->result});
  } else if (auto* items = std::get_if<std::vector<Argument>>(&argument.content)) {
    for (Argument& item : *items) mark_complex_references(item, complex_results);
  }
}

void mark_complex_references(Function& function) {
  ResultSet complex_results;
  for (const Parameter& parameter : function.parameters) {
    if (parameter.type.is_complex) complex_results.emplace(parameter.name, 0);
  }
  for (const auto& [name, weight] : function.weights) {
    if (weight.type.is_complex) complex_results.emplace(name, 0);
  }
  for (Node& node : function.nodes) {
    for (auto& [name, argument] : node.arguments)
      mark_complex_references(argument, complex_results);
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (node.results[i] && node.results[i]->is_complex) complex_results.emplace(node.name, i);
    }
  }
}

}  // namespace

Function read_function(const ffi::Map& description) {
  Function function{.nodes = map(description.at("nodes").as<ffi::Array>(), read_node)};
  std::map<std::string, std::string> input_names;
  if (const auto names = description.find("input_names"))
    input_names = names->as<decltype(input_names)>();
  for (const auto& [key, type] : description.at("parameters").as<ffi::Map>()) {
    const auto name = key.as<std::string>();
    function.parameters.push_back(
        {name, input_names.try_emplace(name, name).first->second, read_type(type)});
  }
  for (const auto& [name, tensor] : description.at("weights").as<ffi::Map>()) {
    function.weights.emplace(name.as<std::string>(), read_weight(tensor));
  }
  for (const auto& [name, reference] : description.at("results").as<ffi::Map>()) {
    function.results.emplace_back(name.as<std::string>(), read_reference(reference.as<ffi::Map>()));
  }
  mark_complex_references(function);
  return function;
}

InputBindings read_input_bindings(const ffi::Map& description) {
  InputBindings bindings;
  if (const auto inputs = description.find("strided_inputs"))
    bindings.strided_inputs = inputs->as<std::map<std::string, bool>>();
  const auto buffers = description.find("state_buffers");
  if (!buffers) return bindings;
  for (const ffi::Map& buffer : buffers->as<std::vector<ffi::Map>>()) {
    const auto name = buffer.at("input_name").as<std::string>();
    bindings.state_outputs.emplace(name, buffer.at("output_name").as<std::string>());
    const Weight value = read_weight(buffer.at("initial_value"));
    const ir::TensorType type = get_weight_type(value);
    const size_t bytes = (get_element_count(type.shape) * type.dtype.get_byte_size()).value();
    // An empty KV cache takes no space in the library.
    if (std::any_of(value.data.get(), value.data.get() + bytes,
                    [](std::byte b) { return b != std::byte{0}; }))
      bindings.initial_states.emplace(name, ir::Constant{value.data, bytes});
  }
  return bindings;
}

}  // namespace tensmith::aten
