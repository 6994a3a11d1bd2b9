#include "passes/common/bind_state.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)
using ir::NodeId;

// The output name for `input`, if `input` matches `pattern`.
std::optional<std::string> match_output_name(const std::string& input, const std::string& pattern,
                                             std::string output) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return input == pattern ? std::optional(output) : std::nullopt;
  if (input.size() + 1 < pattern.size() || !input.starts_with(pattern.substr(0, star)) ||
      !input.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  if (const size_t wildcard_index = output.find('*'); wildcard_index != std::string::npos)
    output.replace(wildcard_index, 1, input.substr(star, input.size() + 1 - pattern.size()));
  return output;
}

std::string format_names(const std::vector<ir::NamedNode>& named_nodes) {
  return join(named_nodes, ", ", [](const ir::NamedNode& graph_input) {
    return fmt::format("{:?}", graph_input.name);
  });
}

ir::StateBinding create_state_binding(const Graph& graph, int input,
                                      const std::string& output_name) {
  const auto output = std::ranges::find(graph.outputs(), output_name, &ir::NamedNode::name);
  if (output == graph.outputs().end()) {
    throw_invalid_input("state refers to the unknown output {:?}; the outputs are {}", output_name,
                        format_names(graph.outputs()));
  }
  const ir::NamedNode& graph_input = graph.inputs()[input];
  const ir::TensorType& input_type = graph[graph_input.node].type;
  const ir::Node& output_node = graph[output->node];
  auto can_be_equal = [](const SymInt& a, const SymInt& b) {
    return a == b || !a.is_constant() || !(a - b).is_constant();
  };
  if (input_type.dtype != output_node.type.dtype ||
      !std::ranges::equal(input_type.shape, output_node.shape(), can_be_equal)) {
    throw_invalid_input(
        "state output {:?} has type {}, which does not match state input {:?} of type {}",
        output_name, to_string(output_node.type), graph_input.name, to_string(input_type));
  }
  return {input, static_cast<int>(output - graph.outputs().begin()),
          output_node.is<ir::Concat>() && output_node.operands[0] == graph_input.node &&
              !input_type.shape[output_node.as<ir::Concat>()->axis].is_constant()};
}

std::vector<ir::StateBinding> find_bindings(const Graph& graph,
                                            const std::map<std::string, std::string>& names) {
  std::vector<ir::StateBinding> bindings;
  for (const auto& [pattern, output] : names) {
    const size_t previous_count = bindings.size();
    for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
      const auto matched_output = match_output_name(graph.inputs()[input].name, pattern, output);
      if (!matched_output) continue;
      const ir::StateBinding next = create_state_binding(graph, input, *matched_output);
      if (std::ranges::any_of(bindings, [&](const ir::StateBinding& other) {
            return other.input == input || other.output == next.output;
          })) {
        throw_invalid_input("state binds input {:?} or output {:?} twice",
                            graph.inputs()[input].name, *matched_output);
      }
      bindings.push_back(next);
    }
    if (bindings.size() == previous_count) {
      throw_invalid_input("the state pattern {:?} matches no input; the inputs are {}", pattern,
                          format_names(graph.inputs()));
    }
  }
  std::ranges::sort(bindings, {}, &ir::StateBinding::input);
  return bindings;
}

ir::TensorType move_axis_to_front(ir::TensorType type, int axis) {
  const auto moved = type.shape.begin() + axis;
  if (axis != 0) std::rotate(type.shape.begin(), moved, moved + 1);
  return type;
}

}  // namespace

Graph bind_state(const Graph& graph, const std::map<std::string, std::string>& names,
                 std::vector<ir::StateBinding>& bindings) {
  bindings = find_bindings(graph, names);
  std::map<NodeId, int> append_axes;  // Keyed by both the inputs and the Concat nodes.
  for (const ir::StateBinding& binding : bindings) {
    const NodeId output = graph.outputs()[binding.output].node;
    if (!binding.is_append_only) continue;
    append_axes[output] = append_axes[graph[output].operands[0]] =
        graph[output].as<ir::Concat>()->axis;
  }

  Graph into;
  for (const ir::ShapeAssert& shape_assert : graph.shape_asserts())
    into.add_shape_assert(shape_assert.residual, shape_assert.message);
  Values values(graph.size());
  for (const ir::NamedNode& input : graph.inputs()) {
    const int axis = append_axes.contains(input.node) ? append_axes[input.node] : 0;
    const Value state_input =
        into.add_input(input.name, move_axis_to_front(graph[input.node].type, axis));
    values[input.node] = axis == 0 ? state_input : move_axis(state_input, 0, axis);
  }
  const std::vector<bool> live = graph.compute_live_nodes();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (!live[id] || node.is<ir::Input>()) continue;
    into.set_source_node(node.source_node);
    const Values operands = select_indices(values, node.operands);
    if (const auto entry = append_axes.find(id); entry != append_axes.end()) {
      const int axis = entry->second;
      const Values inputs = map(operands, [&](Value input) { return move_axis(input, axis, 0); });
      const Value joined = into.add(ir::Concat{0}, inputs, move_axis_to_front(node.type, axis));
      values[id] = move_axis(joined, 0, axis);
    } else {
      values[id] = into.add(node.primitive, operands, node.type);
    }
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const auto& [name, id] = graph.outputs()[i];
    const auto binding = std::ranges::find(bindings, i, &ir::StateBinding::output);
    const bool is_append_only = binding != bindings.end() && binding->is_append_only;
    into.add_output(name, is_append_only ? move_axis(values[id], append_axes[id], 0) : values[id]);
  }
  return into.rewrite();
}

}  // namespace tensmith::passes
