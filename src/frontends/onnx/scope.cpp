#include "frontends/onnx/scope.h"

#include <ranges>

#include "frontends/common/error_handling.h"
#include "frontends/onnx/custom_ops.h"
#include "frontends/onnx/input_values.h"
#include "frontends/onnx/legacy_opsets.h"
#include "frontends/onnx/unsupported_ops.h"
#include "ir/graph/shape_arithmetic.h"

namespace tensmith::onnx {
namespace {

// Inlining nested function calls can grow the node count exponentially.
constexpr int64_t kMaxInlinedNodes = 2'000'000;
// The maximum length of a shape or axis list whose length is dynamic.
constexpr int kMaxDynamicLength = 8;

std::string describe_node(const Node& node) {
  return get_operator_name(node) + " " + format_node_name(node);
}

// Replaces each AttributeReference with the caller's attribute, or omits it if that is absent.
Node resolve_attribute_references(const CallFrame& frame, Node node) {
  Attributes resolved;
  for (auto& [name, attribute] : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (reference == nullptr) {
      resolved[name] = std::move(attribute);
    } else if (const auto it = frame.attributes.find(reference->name);
               it != frame.attributes.end()) {
      if (std::holds_alternative<Subgraph>(it->second)) {
        throw_unsupported("the attribute {:?} passes a graph to a function", reference->name);
      }
      resolved[name] = it->second;
    }
  }
  node.attributes = std::move(resolved);
  return node;
}

}  // namespace

const StructuredConverterTable& get_structured_converters() {
  static const StructuredConverterTable table = [] {
    StructuredConverterTable converters;
    add_if_converter(converters);
    add_flex_attention_converter(converters);
    add_loop_converters(converters);
    add_sequence_converters(converters);
    add_squeeze_converter(converters);
    return converters;
  }();
  return table;
}

OnnxValues Scope::convert_body(const OnnxValues& arguments) {
  if (arguments.size() != body_.inputs.size()) {
    throw_invalid_input("the body has {} inputs, but is called with {} arguments",
                        body_.inputs.size(), arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) define_value(body_.inputs[i].name, arguments[i]);
  const size_t node_count = order_.entries.size();
  CaseSplitter splitter(*this);
  for (size_t index = 0; index < node_count; ++index) splitter.convert_node(index);
  if (depth_ == 0) {
    try {
      splitter.require_static_output_ranks();
    } catch (const ConstantRequired& error) {
      throw_unbound_inputs(error, regions_);
    }
  }
  splitter.emit_groups(node_count);
  return map(body_.outputs, [&](const std::string& name) { return lookup_value(name); });
}

Scope Scope::create_nested_scope(const CallFrame& frame, const Body& body,
                                 ops::BodyBuilder* region) const {
  if (depth_ >= kMaxNestingDepth) throw_nesting_too_deep();
  Scope inner(import_context_, frame, body, region != nullptr ? region->graph() : graph_);
  inner.outer_ = this;
  inner.region_ = region;
  inner.regions_ = regions_;
  if (region != nullptr) inner.regions_.push_back(region);
  inner.loop_indices_ = loop_indices_;
  inner.depth_ = depth_ + 1;
  inner.assumptions_ = assumptions_;
  return inner;
}

OnnxValues Scope::convert_subgraph(const Body& body, const OnnxValues& arguments,
                                   ops::BodyBuilder* region, const ir::Index& loop_indices,
                                   ops::BodyBuilder* enclosing_region) {
  static const Body empty_body;
  const Scope enclosing_scope = create_nested_scope(frame_, empty_body, enclosing_region);
  Scope inner = (enclosing_region != nullptr ? enclosing_scope : *this)
                    .create_nested_scope(frame_, body, region);
  inner.loop_indices_ = concatenate(loop_indices_, loop_indices);
  return inner.convert_body(arguments);
}

std::optional<bool> Scope::find_assumed_value(const SymInt& condition) const {
  if (condition.is_constant()) return condition != 0;
  for (const auto& [assumed, value] : assumptions_ | std::views::reverse) {
    if (assumed == condition) return value;
    if (1 - assumed == condition) return !value;
  }
  return std::nullopt;
}

bool Scope::select_case(const CaseSplit& split) {
  if (const auto value = find_assumed_value(split.condition)) return *value;
  import_context_.has_case_splits = true;
  throw CaseSplit(split);
}

Scope Scope::create_case_scope(ops::BodyBuilder* region,
                               const std::vector<Assumption>& assumptions) const {
  Scope inner = create_nested_scope(frame_, body_, region);
  inner.add_assumptions(assumptions);
  return inner;
}

void Scope::add_assumptions(const std::vector<Assumption>& assumptions) {
  assumptions_ = concatenate(std::move(assumptions_), assumptions);
}

void Scope::set_source_node(size_t index) {
  const std::string description = describe_node(*order_.entries[index].node);
  graph_.set_source_node(frame_.source_node.empty() ? description
                                                    : frame_.source_node + ": " + description);
}

void Scope::convert_node(size_t index) {
  if (depth_ > 0 && ++import_context_.converted_node_count > kMaxInlinedNodes) {
    throw_unsupported("functions and subgraphs expand to more than {} nodes", kMaxInlinedNodes);
  }
  const Node& node = *order_.entries[index].node;
  set_source_node(index);
  with_error_context(describe_node(node), [&] {
    OnnxValues results;
    try {
      results = convert_with_static_lengths(resolve_attribute_references(frame_, node));
    } catch (const ConstantRequired& error) {
      throw_unbound_inputs(error, regions_);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size())
        throw_unsupported("output {} ({:?}) is not supported", i, node.outputs[i]);
      define_value(node.outputs[i], results[i]);
      if (const auto* x = std::get_if<Value>(&results[i].content)) {
        const bool has_one_element = std::ranges::count(x->shape(), SymInt(1)) == x->rank();
        import_context_.result_ranks.push_back(has_one_element ? -1 : x->rank());
      }
    }
  });
}

void Scope::convert_nodes(const std::vector<size_t>& indices) {
  CaseSplitter splitter(*this);
  for (const size_t index : indices) splitter.convert_node(index);
  splitter.emit_groups(indices.back() + 1);
}

OnnxValues Scope::find_inputs(const Node& node) {
  OnnxValues inputs;
  for (const std::string& name : node.inputs) {
    inputs.push_back(name.empty() ? OnnxValue() : select_rank(name, lookup_value(name)));
    // Rejecting a mismatch before the next split keeps the number of cases linear in the inputs.
    const auto first_rank = inputs.front().get_expected_rank();
    const auto rank = inputs.back().get_expected_rank();
    if (get_operator_name(node) == "Concat" && first_rank && rank && rank != first_rank) {
      throw_invalid_input("cannot concatenate {} and {}",
                          to_string(inputs.front().as_tensor().type()),
                          to_string(inputs.back().as_tensor().type()));
    }
  }
  return inputs;
}

OnnxValue Scope::select_rank(const std::string& name, OnnxValue onnx_value) {
  const auto* tensor = std::get_if<DynamicRankTensor>(&onnx_value.content);
  if (tensor == nullptr) return onnx_value;
  const auto expected = ops::depends_on_data(tensor->rank) ? std::nullopt : std::optional(true);
  const Values& alternatives = tensor->alternatives;
  const Value selected = *std::find_if(alternatives.begin(), alternatives.end() - 1, [&](Value x) {
    return select_case({build_equality(graph_, tensor->rank, x.rank()), expected, name});
  });
  onnx_value.content = selected;
  return onnx_value;
}

// Tries the lengths in descending order, since a slice usually has its maximum length.
Value Scope::select_shape(const std::string& name, Value x) {
  return ops::assume_shape(
      x, map(x.shape(), [&](const SymInt& extent) -> SymInt {
        if (extent.is_constant()) return extent;
        int bound = 0;
        while (bound <= kMaxDynamicLength && !is_provably_nonnegative(bound - extent)) ++bound;
        const bool is_bounded = bound <= kMaxDynamicLength;
        const auto expected = is_bounded ? std::optional(true) : std::nullopt;
        for (int length = std::min(bound, kMaxDynamicLength); length >= 0; --length) {
          if ((is_bounded && length == 0) ||
              select_case({build_equality(graph_, extent, length), expected, name})) {
            return length;
          }
        }
        throw_invalid_input(
            "{:?} has more than {} elements; compile the model for these input shapes", name,
            kMaxDynamicLength);
      }));
}

// Converts the node once for each possible length of a dynamic-length input, such as a shape.
OnnxValues Scope::convert_with_static_lengths(const Node& node) {
  OnnxValues inputs = find_inputs(node);
  for (;;) {
    try {
      return dispatch_node(node, inputs);
    } catch (const ConstantRequired& error) {
      const auto input = std::ranges::find_if(inputs, [&](const OnnxValue& onnx_value) {
        return onnx_value.is_tensor() &&
               std::get<Value>(onnx_value.content).id() == error.value.id();
      });
      if (input == inputs.end() || is_static(error.value.shape())) throw;
      *input = select_shape(node.inputs[input - inputs.begin()], error.value);
    }
  }
}

OnnxValues Scope::dispatch_node(const Node& node, OnnxValues inputs) {
  if (const Function* function = import_context_.model.find_function(node)) {
    return call_function(*function, node, inputs);
  }
  const std::string name = get_operator_name(node);
  const auto structured = get_structured_converters().find(name);
  const bool is_structured = structured != get_structured_converters().end();
  const Values tensors = map(inputs, [&](const OnnxValue& input) {
    return input.is_none() || (is_structured && !input.is_tensor()) ? Value()
           : is_structured                                          ? std::get<Value>(input.content)
                                                                    : input.as_tensor();
  });
  const NodeContext context(graph_, node, convert_legacy_broadcast(node, frame_.opset, tensors),
                            frame_.opset, import_context_.evaluate, loop_indices_);
  try {
    if (is_structured) return structured->second({context, node, std::move(inputs), *this});
  } catch (const RankMismatch& error) {
    throw_unsupported("{} depending on the data, but ranks must be static", error.description);
  }
  const auto builtin = get_converters().find(name);
  const Values results =
      (builtin != get_converters().end() ? builtin->second(context)
                                         : find_custom_op_converter(node)(context))
          .values;
  OnnxValues outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (context.is_output_used(i) && !results[i]) break;
    outputs.push_back(context.is_output_used(i) ? OnnxValue(fold_size_tensor(results[i]))
                                                : OnnxValue());
  }
  return outputs;
}

OnnxValues Scope::call_function(const Function& function, const Node& node,
                                const OnnxValues& arguments) {
  CallFrame frame{function.opset, node.attributes, graph_.source_node()};
  frame.attributes.insert(function.defaults.begin(), function.defaults.end());
  OnnxValues padded = arguments;
  padded.resize(std::max(arguments.size(), function.inputs.size()));
  Scope inner = create_nested_scope(frame, function, nullptr);
  inner.outer_ = nullptr;
  return inner.convert_body(padded);
}

// Symbolic shape arithmetic supports only integer operators. Folding the results of other operators
// on constants, such as float arithmetic, lets shape inference continue.
Value Scope::fold_size_tensor(Value result) const {
  const ir::Node& node = result.node();
  if (!is_shape_tensor_type(node.type) || node.is<ir::Constant>() || node.is<ir::Sizes>())
    return result;
  const auto computed = import_context_.evaluate(graph_, result.id());
  return computed ? graph_.add_constant(node.type, computed->data) : result;
}

void Scope::define_value(const std::string& name, OnnxValue onnx_value) {
  if (!values_.emplace(name, std::move(onnx_value)).second)
    throw_invalid_input("{:?} is defined twice", name);
}

OnnxValue Scope::lookup_value(const std::string& name) const {
  if (const auto onnx_value = values_.find(name); onnx_value != values_.end())
    return onnx_value->second;
  // The parent of a case scope may have defined an input that overrides the initializer.
  const bool is_case_scope = outer_ != nullptr && &outer_->body_ == &body_;
  if (const auto tensor = body_.initializers.find(name);
      tensor != body_.initializers.end() && !is_case_scope) {
    return create_constant(graph_, tensor->second);
  }
  if (outer_ == nullptr) throw_invalid_input("{:?} is used before it is defined", name);
  const OnnxValue onnx_value = outer_->lookup_value(name);
  return region_ != nullptr ? onnx_value.capture_in_region(*region_) : onnx_value;
}

}  // namespace tensmith::onnx
