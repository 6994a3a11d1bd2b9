// An in-memory ONNX model, so that only the reader depends on protobuf.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/types/dtype.h"

namespace tensmith::onnx {

struct Tensor {
  int element_type = 0;  // A TensorProto::DataType.
  std::vector<int64_t> shape;
  std::shared_ptr<const std::byte> data;  // Null for unsupported element types.
};

struct Body;
using Subgraph = std::shared_ptr<const Body>;

// In a function body, a reference to an attribute of the calling node.
struct AttributeReference {
  std::string name;
};

// Sparse tensors are converted to dense. Type and graph-list attributes are std::monostate.
using Attribute =
    std::variant<std::monostate, int64_t, float, std::string, Tensor, std::vector<int64_t>,
                 std::vector<float>, std::vector<std::string>, Subgraph, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string name;
  std::string op_type;
  std::string domain;  // Empty for the default domain.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string overload;
  int64_t opset = 0;  // Of its domain; zero if that is not imported.
};

// A dim_value or a dim_param. An empty dim_param is an unknown dimension.
using Dimension = std::variant<int64_t, std::string>;

struct InputDeclaration {
  std::string name;
  int element_type = 0;  // Zero for sequences, maps and optionals.
  std::optional<std::vector<Dimension>> shape;
};

// A graph, a subgraph or a function body.
struct Body {
  std::vector<InputDeclaration> inputs;  // Excludes inputs that have an initializer.
  std::vector<std::string> outputs;
  std::map<std::string, Tensor> initializers;
  std::vector<Node> nodes;
};

struct Function : Body {
  int64_t opset = 0;
  Attributes defaults;
  std::set<std::string> attribute_names;  // Declared or referenced.
};

struct Model : Body {
  // Null unless the node calls a function of the model.
  const Function* find_function(const Node& node) const {
    const auto it = functions.find({node.domain, node.op_type, node.overload});
    return it == functions.end() ? nullptr : &it->second;
  }

  // Does nothing if the element type of `initializer` is not supported.
  void add_overridable_input(InputDeclaration input, const Tensor& initializer);

  int64_t opset = 0;                                         // Of the default domain.
  std::map<std::array<std::string, 3>, Function> functions;  // By domain, name and overload.
  std::vector<std::filesystem::path> external_files;
  // From IR version 4 on, an input's initializer is only its default. Each has a shape.
  std::vector<InputDeclaration> overridable_inputs;
};

// Tensors in external files are mapped, not read.
Model read_model(const std::filesystem::path& path);
Model parse_model(std::string_view bytes);

// Throws Unsupported if `element_type` has no DType.
ir::DType to_dtype(int64_t element_type);

}  // namespace tensmith::onnx
