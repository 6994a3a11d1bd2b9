// The interface between a model format and the compiler. A new format implements Frontend in its
// own directory, and adds a row to the table in exports/compiler.cpp.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/graph/input_rules.h"
#include "support/errors.h"

namespace tensmith::frontends {

// Sizes for inputs, by name. A negative size is left dynamic, unless a size is given for another
// dimension with the same name. In ONNX, kIndependentSize is left dynamic even then.
using InputShapes = std::map<std::string, std::vector<int64_t>>;
inline constexpr int64_t kIndependentSize = -2;

// By input name: a shape, and its row-major elements as either integers or floats.
using InputValues =
    std::map<std::string,
             std::tuple<std::vector<int64_t>, std::vector<int64_t>, std::vector<double>>>;

// Evaluates a node at compile time. Returns nullopt if the node depends on a graph input.
using ConstantEvaluator = std::function<std::optional<ir::Constant>(const ir::Graph&, ir::NodeId)>;

struct ImportOptions {
  InputShapes shapes;
  InputValues values;
  ConstantEvaluator evaluate;
  bool has_state = false;  // If so, no input is optional.
};

// The model can be imported only if ImportOptions::values has an entry for each of `input_names`.
struct InputValuesRequired : Unsupported {
  InputValuesRequired(const std::string& message, std::vector<std::string> names)
      : Unsupported(message), input_names(std::move(names)) {}
  std::vector<std::string> input_names;
};

struct UnsupportedNode {
  std::string operator_name;
  std::string name;  // Quoted.
};

struct DeclaredInput {
  std::string name;
  ir::DType dtype;
  // Each dimension is a size or a name, which may be empty. Nullopt if the rank is unknown.
  std::optional<std::vector<std::variant<int64_t, std::string>>> shape;
};

struct Signature {
  std::vector<DeclaredInput> inputs;
  std::vector<DeclaredInput> overridable_inputs;  // These have default values.
  std::vector<std::string> output_names;
};

// What the model itself requires of the compiler's options. Each map is by input name.
struct InputBindings {
  std::map<std::string, bool> strided_inputs;  // Whether the storage offset is read too.
  std::map<std::string, std::string> state_outputs;
  std::map<std::string, ir::Constant> initial_states;  // Zeros are omitted.
};

struct ImportedModel {
  ir::Graph graph;
  ir::InputRules input_rules;
  // Whether ranks depend on sizes, so that fixed input shapes may support more than `graph` does.
  bool has_case_splits = false;
};

// One source model, with its ImportOptions.
class Frontend {
 public:
  virtual ~Frontend() = default;

  // Reports all unsupported operators in one error, before any node is converted.
  ImportedModel import_model();
  // Includes the nodes of subgraphs.
  virtual std::vector<UnsupportedNode> find_unsupported_nodes() { return {}; }
  // Empty for a format in which the graph's inputs and outputs are always the whole signature.
  virtual Signature get_signature() { return {}; }
  virtual InputBindings get_input_bindings() { return {}; }

 private:
  virtual ImportedModel convert_model() = 0;
};

}  // namespace tensmith::frontends
