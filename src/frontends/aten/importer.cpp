#include "frontends/aten/importer.h"

#include <unordered_map>

#include "frontends/aten/complex_nodes.h"
#include "frontends/aten/converter.h"
#include "frontends/aten/custom_ops.h"
#include "frontends/aten/symbols.h"
#include "frontends/common/error_handling.h"

namespace tensmith::aten {
namespace {

const ConverterMap<NodeContext>& get_converters() {
  static const ConverterTable table = [] {
    ConverterTable result;
    add_bitcast_converters(result);
    add_control_converters(result);
    add_detection_converters(result);
    add_elementwise_converters(result);
    add_fourier_converters(result);
    add_image_converters(result);
    add_indexing_converters(result);
    add_nn_converters(result);
    add_shape_converters(result);
    add_scalar_converters(result);
    add_random_converters(result);
    add_reduction_converters(result);
    add_constant_converters(result);
    add_transformer_converters(result);
    add_upsample_converters(result);
    return result;
  }();
  return table.entries();
}

// Empty for an operator that is not supported.
Converter find_converter(const Node& node) {
  const auto it = get_converters().find(node.target);
  return it != get_converters().end() ? it->second : find_custom_op_converter(node);
}

bool is_supported(const Node& node) {
  return has_complex_values(node) ? supports_complex_values(node) : !!find_converter(node);
}

std::vector<UnsupportedNode> find_unsupported_nodes(const Function& function) {
  std::vector<UnsupportedNode> nodes;
  for (const Node& node : function.nodes) {
    if (!is_supported(node)) {
      const char* suffix = has_complex_values(node) ? " of complex numbers" : "";
      nodes.push_back({node.target + suffix, fmt::format("{:?}", node.name)});
    }
    for (const auto& [name, argument] : node.arguments) {
      if (const auto* body = argument.as<std::shared_ptr<const Function>>()) {
        nodes = concatenate(std::move(nodes), find_unsupported_nodes(**body));
      }
    }
  }
  return nodes;
}

class Importer {
 public:
  Importer(const Function& function, Graph& graph, Index execution_path)
      : function_(function), graph_(graph), execution_path_(std::move(execution_path)) {}

  Values add_inputs(const InputShapes& shapes) {
    return symbols_.add_inputs(graph_, function_.parameters, shapes);
  }

  Values convert_function(const Values& arguments) {
    if (arguments.size() != function_.parameters.size()) {
      throw_invalid_input("the subgraph expects {} operands, got {}", function_.parameters.size(),
                          arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Parameter& parameter = function_.parameters[i];
      values_[parameter.name] = {symbols_.apply_recorded_shape(arguments[i], parameter.type)};
    }
    for (const Node& node : function_.nodes) {
      const std::string origin = fmt::format("{} {:?}", node.target, node.name);
      graph_.set_source_node(origin);
      with_error_context(origin, [&] { convert_node(node); });
    }
    return map(function_.results,
               [&](const auto& result) { return resolve_reference(result.second); });
  }

  std::vector<RejectedNode> find_rejected_nodes() {
    const Values inputs = add_inputs({});
    for (size_t i = 0; i < inputs.size(); ++i) values_[function_.parameters[i].name] = {inputs[i]};
    std::vector<RejectedNode> rejected;
    for (const Node& node : function_.nodes) {
      if (auto rejection = try_convert_node(node)) {
        rejected.push_back(std::move(*rejection));
        replace_with_inputs(node);
      }
    }
    return rejected;
  }

 private:
  std::optional<RejectedNode> try_convert_node(const Node& node) {
    using enum RejectedNode::Cause;
    if (!find_unsupported_nodes(Function{.nodes = {node}}).empty())
      return {{node.name, "", kNoConverter}};
    try {
      convert_node(node);
      return std::nullopt;
    } catch (const std::runtime_error& error) {
      return {{node.name, error.what(), kArguments}};
    } catch (const std::logic_error& error) {
      return {{node.name, error.what(), kInternalError}};
    }
  }

  void replace_with_inputs(const Node& node) {
    Values results(node.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node.results[i]) continue;
      const std::string name = fmt::format("{}.{}", node.name, i);
      const Parameter input{name, name, *node.results[i]};
      results[i] = symbols_.add_inputs(graph_, {input}, {}).front();
    }
    values_[node.name] = std::move(results);
  }

  void convert_node(const Node& node) {
    const Lookup lookup = [this](const Reference& reference) {
      return resolve_reference(reference);
    };
    const NodeContext context(graph_, node, lookup,
                              concatenate(execution_path_, Index{&node - function_.nodes.data()}));
    Values results = has_complex_values(node)
                         ? convert_complex_node({context, node, lookup, get_converters()})
                         : find_converter(node)(context).values;
    results.resize(node.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node.results[i]) continue;
      if (!results[i]) throw_unsupported("output {} of the operator is not supported", i);
      const Type& recorded = *node.results[i];
      // Undoes atleast_1d.
      const Value result = recorded.shape.empty() ? reshape(results[i], {}) : results[i];
      results[i] =
          symbols_.apply_recorded_shape(cast(result, parse_dtype(recorded.dtype)), recorded);
    }
    values_[node.name] = std::move(results);
  }

  Value resolve_reference(const Reference& reference) {
    if (const auto weight = function_.weights.find(reference.name);
        weight != function_.weights.end()) {
      return graph_.add_constant(get_weight_type(weight->second), weight->second.data);
    }
    const auto it = values_.find(reference.name);
    if (it == values_.end() || reference.result >= it->second.size() ||
        !it->second[reference.result]) {
      throw_invalid_input("{:?} is used before it is defined", reference.name);
    }
    return it->second[reference.result];
  }

  const Function& function_;
  Graph& graph_;
  Index execution_path_;
  SymbolTable symbols_;
  std::unordered_map<std::string, Values> values_;
};

class AtenFrontend : public Frontend {
 public:
  AtenFrontend(Function function, InputBindings bindings, InputShapes shapes)
      : function_(std::move(function)),
        bindings_(std::move(bindings)),
        shapes_(std::move(shapes)) {}

  std::vector<UnsupportedNode> find_unsupported_nodes() override {
    return aten::find_unsupported_nodes(function_);
  }
  InputBindings get_input_bindings() override { return bindings_; }

 private:
  ImportedModel convert_model() override {
    if (function_.results.empty()) throw_invalid_input("the model has no outputs");
    Graph graph;
    Importer importer(function_, graph, {});
    const Values results = importer.convert_function(importer.add_inputs(shapes_));
    for (size_t i = 0; i < results.size(); ++i)
      graph.add_output(function_.results[i].first, results[i]);
    return {std::move(graph)};
  }

  Function function_;
  InputBindings bindings_;
  InputShapes shapes_;
};

}  // namespace

std::unique_ptr<Frontend> create_frontend(Function function, InputBindings bindings,
                                          const ImportOptions& options) {
  if (!options.values.empty())
    throw_invalid_input("values is not supported for a PyTorch model; fix them at export");
  return std::make_unique<AtenFrontend>(std::move(function), std::move(bindings), options.shapes);
}

std::vector<RejectedNode> find_rejected_nodes(const Function& function) {
  Graph graph;
  return Importer(function, graph, {}).find_rejected_nodes();
}

Values import_body(const Function& body, Graph& graph, const Values& arguments,
                   const Index& execution_path) {
  return Importer(body, graph, execution_path).convert_function(arguments);
}

std::vector<std::string> list_supported_operators() {
  return map(get_converters(), [](const auto& entry) { return entry.first; });
}

}  // namespace tensmith::aten
