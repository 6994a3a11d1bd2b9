// The registry of custom operators, which every frontend searches for a node without a converter.
// The key is "domain::op_type" for ONNX, and "namespace::name" for torch.library.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "ir/graph/graph.h"

namespace tensmith::user_ops {

// A bool is stored as an integer. An empty list may have any element type.
using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;

// One node of a model.
struct OperatorCall {
  ir::Graph& graph;
  ir::Values inputs;  // An omitted input is empty. List inputs are flattened.
  std::map<std::string, Attribute> attributes;
};

struct Operator {
  std::string source_location;  // Where it was defined, for error messages.
  // Adds the operator to the graph, and returns its outputs.
  std::function<ir::Values(const OperatorCall&)> build;
};

// Thread-safe. Throws InvalidInput, naming both source locations, if `name` is already registered.
void register_operator(const std::string& name, Operator registered);
void unregister_operator(const std::string& name);
std::optional<Operator> find_operator(const std::string& name);

}  // namespace tensmith::user_ops
