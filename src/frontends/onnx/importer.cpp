#include "frontends/onnx/importer.h"

#include <ranges>
#include <set>

#include "frontends/common/error_handling.h"
#include "frontends/common/input_shapes.h"
#include "frontends/onnx/input_values.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/shared_sizes.h"
#include "frontends/onnx/unsupported_ops.h"

namespace tensmith::onnx {
namespace {

using Declarations = std::vector<InputDeclaration>;
using Shapes = std::vector<Shape>;

// Resolves input shapes: those that the model declares, overridden by `user_shapes`. A size for a
// dimension with a dim_param applies to all dimensions with that dim_param.
class InputShapeResolver {
 public:
  InputShapeResolver(const Declarations& inputs, const InputShapes& user_shapes)
      : user_shapes_(user_shapes) {
    validate_input_shapes(user_shapes, map(inputs, [](const InputDeclaration& input) {
                            return InputRank(input.name, accepts_any_rank(input)
                                                             ? std::nullopt
                                                             : std::optional(input.shape->size()));
                          }));
    for (const auto& [name, sizes] : user_shapes) {
      const auto input = std::ranges::find(inputs, name, &InputDeclaration::name);
      if (accepts_any_rank(*input)) continue;
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        if (sizes[axis] >= 0)
          sizes_by_name_.emplace(get_dim_param((*input->shape)[axis]), sizes[axis]);
      }
    }
  }

  // Each dynamic dimension gets a distinct variable.
  Shape create_shape(const InputDeclaration& input) const {
    const auto it = user_shapes_.find(input.name);
    const bool has_user_shape = it != user_shapes_.end();
    if (!has_user_shape && !input.shape) {
      throw_invalid_input("input {:?}: the model does not declare its rank; specify its shape",
                          input.name);
    }
    const auto declared = has_user_shape && accepts_any_rank(input)
                              ? std::vector<Dimension>(it->second.size(), std::string())
                              : *input.shape;
    return map(iota_vector(0, declared.size()), [&](int axis) -> SymInt {
      const int64_t* size =
          has_user_shape ? &it->second[axis] : std::get_if<int64_t>(&declared[axis]);
      if (size != nullptr && *size >= 0) return *size;
      const std::string name = get_dim_param(declared[axis]);
      if (name.empty()) return create_input_size(input.name, axis);
      const bool is_independent = size != nullptr && *size == kIndependentSize;
      return sizes_by_name_.contains(name) && !is_independent ? sizes_by_name_.at(name)
                                                              : SymInt::create_size(name);
    });
  }

 private:
  // ONNX Runtime checks no shape for these.
  static bool accepts_any_rank(const InputDeclaration& input) {
    return !input.shape || input.shape->empty();
  }

  // Exporters of other frameworks use these placeholder names for unrelated dimensions.
  static std::string get_dim_param(const Dimension& dimension) {
    const auto* name = std::get_if<std::string>(&dimension);
    return name == nullptr || *name == "?" || *name == "None" || *name == "-1" ? "" : *name;
  }

  const InputShapes& user_shapes_;
  std::map<std::string, int64_t> sizes_by_name_;
};

bool has_repeated_size_names(const Shapes& shapes) {
  std::set<std::string> names;
  return std::ranges::any_of(shapes | std::views::join, [&](const SymInt& extent) {
    return !extent.is_constant() && !names.insert(extent.as_atom()->name).second;
  });
}

Shapes merge_sizes_by_name(const Shapes& shapes) {
  std::map<std::string, SymInt> first_by_name;
  return map(shapes, [&](const Shape& shape) {
    return map(shape, [&](const SymInt& extent) {
      return first_by_name.try_emplace(to_string(extent), extent).first->second;
    });
  });
}

struct Conversion {
  ir::Graph graph;
  std::vector<int> result_ranks;
  bool has_case_splits;
};

// Imports a model with one choice of the initializers that become inputs.
class Importer {
 public:
  Importer(const Model& model, const Declarations& overridable, const ConstantEvaluator& evaluate)
      : model_(model), inputs_(concatenate(model.inputs, overridable)), evaluate_(evaluate) {}

  ImportedModel import_graph(const InputShapes& user_shapes) const {
    const InputShapeResolver sizes(inputs_, user_shapes);
    Shapes shapes = map(inputs_, [&](const InputDeclaration& input) {
      if (input.element_type == 0)
        throw_unsupported("input {:?}: only tensors are supported", input.name);
      return sizes.create_shape(input);
    });
    ir::InputRules rules;
    std::optional<Conversion> conversion;
    if (has_repeated_size_names(shapes)) conversion = merge_shared_sizes(shapes, rules);
    if (!conversion) conversion = convert_graph(shapes);
    rules.vector_scalars = find_vector_scalars(shapes, *conversion);
    for (const InputDeclaration& input : subrange(inputs_, model_.inputs.size())) {
      const Tensor& tensor = model_.initializers.at(input.name);
      ir::Graph scratch;
      rules.defaults.push_back(
          {tensor.shape, *create_constant(scratch, tensor).node().as<ir::Constant>()});
    }
    return {std::move(conversion->graph), std::move(rules), conversion->has_case_splits};
  }

 private:
  Conversion convert_graph(const Shapes& shapes) const {
    Conversion conversion;
    ir::Graph& graph = conversion.graph;
    ImportContext context{model_, evaluate_};
    const CallFrame frame{model_.opset};
    Scope scope(context, frame, model_, graph);
    OnnxValues arguments;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const InputDeclaration& input = inputs_[i];
      with_error_context(fmt::format("input {:?}", input.name), [&] {
        const Value value = graph.add_input(input.name, {to_dtype(input.element_type), shapes[i]});
        if (i < model_.inputs.size()) {
          arguments.emplace_back(value);
        } else {
          scope.define_value(input.name, value);
        }
      });
    }
    const OnnxValues outputs = scope.convert_body(arguments);
    if (outputs.empty()) throw_invalid_input("the model has no outputs");
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].get_expected_rank() || outputs[i].has_element) {
        throw_unsupported("output {:?}: only tensors are supported", model_.outputs[i]);
      }
      graph.set_source_node(fmt::format("output {:?}", model_.outputs[i]));
      graph.add_output(model_.outputs[i], outputs[i].as_tensor());
      context.result_ranks.push_back(graph[graph.outputs()[i].node].rank());
    }
    conversion.result_ranks = std::move(context.result_ranks);
    conversion.has_case_splits = context.has_case_splits;
    return conversion;
  }

  // Empty if the model does not support these shapes.
  std::optional<Conversion> try_convert_graph(const Shapes& shapes) const {
    std::optional<Conversion> conversion;
    run_speculatively([&] { conversion = convert_graph(shapes); });
    return conversion;
  }

  // Returns the trial conversion for reuse if `shapes` is unchanged.
  std::optional<Conversion> merge_shared_sizes(Shapes& shapes, ir::InputRules& rules) const {
    std::optional<Conversion> conversion = try_convert_graph(shapes);
    if (!conversion) {
      shapes = merge_sizes_by_name(shapes);
      return std::nullopt;
    }
    const SharedSizes shared = find_shared_sizes(conversion->graph);
    if (shared.variables.empty()) return conversion;
    for (SymInt& extent : shapes | std::views::join) {
      extent = substitute(extent, shared.variables, shared.replacements);
    }
    rules.broadcasts = shared.broadcasts;
    return std::nullopt;
  }

  // The scalar inputs for which the shape [1] changes the rank of no output, and of no tensor that
  // has several elements. Then it changes no value either.
  std::vector<int> find_vector_scalars(const Shapes& shapes, const Conversion& conversion) const {
    constexpr size_t kMaxSeparateConversions = 8;
    auto accepts_vectors = [&](const std::vector<int>& indices) {
      Shapes with_vectors = shapes;
      for (const int index : indices) with_vectors[index] = {1};
      const auto other = try_convert_graph(with_vectors);
      return other && other->result_ranks == conversion.result_ranks;
    };
    std::vector<int> scalars = iota_vector(0, shapes.size());
    std::erase_if(scalars, [&](int index) { return !shapes[index].empty(); });
    if (scalars.empty() || accepts_vectors(scalars)) return scalars;
    if (scalars.size() == 1 || scalars.size() > kMaxSeparateConversions) return {};
    std::erase_if(scalars, [&](int index) { return !accepts_vectors({index}); });
    return scalars;
  }

  const Model& model_;
  Declarations inputs_;
  const ConstantEvaluator& evaluate_;
};

int64_t count_elements(const Tensor& tensor) {
  return get_element_count(Shape(tensor.shape.begin(), tensor.shape.end())).value();
}

// Some exporters list every weight as an input. Weights must be constants to be packed and folded,
// so defaults become run-time inputs only if they are small, absolutely or relative to the weights.
bool are_defaults_negligible(const Model& model) {
  constexpr int64_t kMaxSmallElementCount = 1024;
  constexpr size_t kMaxDefaultCount = 8;
  constexpr int64_t kMinWeightRatio = 100;
  int64_t default_elements = 0;
  int64_t all_elements = 0;
  for (const InputDeclaration& input : model.overridable_inputs) {
    default_elements += count_elements(model.initializers.at(input.name));
  }
  for (const auto& [name, tensor] : model.initializers) all_elements += count_elements(tensor);
  if (all_elements <= kMaxSmallElementCount) return true;
  return model.overridable_inputs.size() <= kMaxDefaultCount &&
         default_elements <= std::max(kMaxSmallElementCount, all_elements / kMinWeightRatio);
}

ImportedModel import_with_defaults(const Model& model, const ImportOptions& options) {
  auto is_requested = [&](const InputDeclaration& input) {
    return options.shapes.contains(input.name);
  };
  auto import_with_inputs = [&](const Declarations& overridable) {
    return Importer(model, overridable, options.evaluate).import_graph(options.shapes);
  };
  Declarations overridable = model.overridable_inputs;
  // An operator may need the value of a default, such as its axes, while compiling.
  const std::function<bool(const InputDeclaration&)> fold_predicates[] = {
      [](const auto& input) { return !to_dtype(input.element_type).is_float(); },
      [](const auto& /*input*/) { return true; }};
  const bool should_fold_all = options.has_state || !are_defaults_negligible(model);
  for (const auto& should_fold : fold_predicates) {
    if (std::ranges::all_of(overridable, is_requested)) break;
    std::optional<ImportedModel> trial;
    if (!should_fold_all) run_speculatively([&] { trial = import_with_inputs(overridable); });
    if (trial) return std::move(*trial);
    std::erase_if(overridable, [&](const auto& input) {
      return !is_requested(input) && (should_fold_all || should_fold(input));
    });
  }
  ImportedModel imported = import_with_inputs(overridable);
  // Binding state reorders the axes of inputs, and a session supplies every input itself.
  if (options.has_state)
    imported.input_rules = {.vector_scalars = imported.input_rules.vector_scalars};
  return imported;
}

class OnnxFrontend : public Frontend {
 public:
  OnnxFrontend(std::function<Model()> read, ImportOptions options)
      : read_(std::move(read)), options_(std::move(options)) {}

  std::vector<UnsupportedNode> find_unsupported_nodes() override {
    return onnx::find_unsupported_nodes(get_model());
  }

  Signature get_signature() override {
    auto convert_input = [](const InputDeclaration& input) {
      return DeclaredInput{input.name, to_dtype(input.element_type), input.shape};
    };
    const Model& model = get_model();
    return {map(model.inputs, convert_input), map(model.overridable_inputs, convert_input),
            model.outputs};
  }

 private:
  ImportedModel convert_model() override { return import_with_defaults(get_model(), options_); }

  const Model& get_model() {
    if (!model_) bind_input_values(model_.emplace(read_()), options_.values);
    return *model_;
  }

  std::function<Model()> read_;
  ImportOptions options_;
  std::optional<Model> model_;
};

}  // namespace

std::unique_ptr<Frontend> create_frontend(std::function<Model()> read, ImportOptions options) {
  return std::make_unique<OnnxFrontend>(std::move(read), std::move(options));
}

std::vector<std::string> list_supported_operators() {
  std::set<std::string> names;
  for (const auto& entry : get_converters()) names.insert(entry.first);
  for (const auto& entry : get_structured_converters()) names.insert(entry.first);
  return {names.begin(), names.end()};
}

}  // namespace tensmith::onnx
