#include "frontends/onnx/converter.h"

#include "frontends/onnx/input_values.h"
#include "ir/graph/shape_arithmetic.h"
#include "ops/core/random.h"

namespace tensmith::onnx {

bool NodeContext::is_output_used(size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

Value NodeContext::compute_random_key() const {
  uint64_t hash = 0;
  for (const unsigned char character : graph_.source_node() + join(node_.outputs, ",")) {
    hash = hash_combine(hash + 1, character);
  }
  Value key = ops::create_scalar(graph_, {ir::kUInt64, hash});
  for (const SymInt& iteration : loop_indices_) {
    key = ops::derive_key(key, ops::cast(ops::create_sizes(graph_, {iteration}, {}), ir::kUInt64));
  }
  return key;
}

Value NodeContext::get_optional_input(size_t index) const {
  return index < inputs_.size() ? inputs_[index] : Value();
}

Value NodeContext::get_input(size_t index) const {
  const Value value = get_optional_input(index);
  if (!value) throw_invalid_input("input {} is missing", index);
  return value;
}

Values NodeContext::get_inputs() const {
  return map(iota_vector(0, std::max<int>(inputs_.size(), 1)), [&](int i) { return get_input(i); });
}

ir::Node NodeContext::evaluate_input(size_t index) const {
  const Value value = get_input(index);
  if (value.node().is<ir::Constant>() || value.node().is<ir::Sizes>()) return value.node();
  if (auto computed = evaluate_(graph_, value.id()))
    return {std::move(*computed), {}, value.type()};
  throw_constant_required(node_.inputs[index], value);
}

std::vector<SymInt> NodeContext::get_sizes(size_t index) const {
  if (!get_input(index).dtype().is_integer()) {
    throw_invalid_input("{:?} must have an integer dtype, got {}", node_.inputs[index],
                        to_string(get_input(index).type()));
  }
  if (!is_static(get_input(index).shape()))
    throw_constant_required(node_.inputs[index], get_input(index));
  return read_sizes(get_input(index));
}

std::vector<SymInt> NodeContext::read_sizes(Value integers) const {
  if (auto values = ir::get_static_integers(integers.node())) return std::move(*values);
  if (auto computed = evaluate_(graph_, integers.id())) {
    return *ir::get_static_integers({std::move(*computed), {}, integers.type()});
  }
  const Value flat = ops::reshape(integers, {-1});
  return map(iota_vector(0, flat.extent(0).value()),
             [&](int i) { return ops::read_integer(ops::narrow(flat, 0, i, 1)); });
}

SymInt NodeContext::get_size(size_t index) const {
  return read_sizes(ops::reshape(ops::cast(get_input(index), ir::kInt64), {}))[0];
}

Integers NodeContext::get_ints(size_t index) const {
  const std::vector<SymInt> values = get_sizes(index);
  if (!is_static(values)) throw_constant_required(node_.inputs[index], get_input(index));
  return map(values, [](const SymInt& value) { return value.value(); });
}

double NodeContext::get_float(size_t index) const {
  const ir::Node node = evaluate_input(index);
  if (get_element_count(node.shape()) != 1) {
    throw_invalid_input("{:?} must have one element, got {}", node_.inputs[index],
                        to_string(node.type));
  }
  if (node.is<ir::Sizes>()) return static_cast<double>(get_ints(index)[0]);
  return Scalar::load(node.type.dtype, node.as<ir::Constant>()->data.get()).to_double();
}

std::optional<std::vector<double>> NodeContext::try_get_floats(size_t index) const {
  const Value value = get_input(index);
  const auto* constant_node = value.node().as<ir::Constant>();
  const auto value_constant =
      constant_node != nullptr ? std::optional(*constant_node) : evaluate_(graph_, value.id());
  if (!value_constant) return std::nullopt;
  std::vector<double> floats;
  for (size_t offset = 0; offset < value_constant->bytes; offset += value.dtype().get_byte_size()) {
    floats.push_back(Scalar::load(value.dtype(), value_constant->data.get() + offset).to_double());
  }
  return floats;
}

int NodeContext::get_axis(int64_t default_value) const {
  return ops::normalize_axis(get_int("axis", default_value), get_input(0).rank());
}

std::optional<std::vector<SymInt>> NodeContext::find_size_list(std::string_view name,
                                                               size_t index) const {
  if (get_optional_input(index)) return get_sizes(index);
  if (!has_attribute(name)) return std::nullopt;
  const auto& values = get_attribute<Integers>(name);
  return Shape(values.begin(), values.end());
}

std::optional<Integers> NodeContext::find_int_list(std::string_view name, size_t index) const {
  if (get_optional_input(index)) return get_ints(index);
  return has_attribute(name) ? std::optional(get_attribute<Integers>(name)) : std::nullopt;
}

Value create_constant(ir::Graph& graph, const Tensor& tensor) {
  return graph.add_constant(
      {to_dtype(tensor.element_type), Shape(tensor.shape.begin(), tensor.shape.end())},
      tensor.data);
}

}  // namespace tensmith::onnx
