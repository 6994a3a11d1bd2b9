// A PyTorch graph of ATen operators as C++ structs, so that only the reader sees the FFI.
#pragma once

#include <complex>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/types/dtype.h"

namespace tensmith::aten {

struct Function;

// One result of a node; a parameter or a weight is its own result 0.
struct Reference {
  std::string name;
  size_t result = 0;
  bool is_complex = false;
};

struct Argument {
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, Reference,
               std::vector<Argument>, std::shared_ptr<const Function>>
      content;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
};

// Terms of a coefficient and the names of PyTorch's size symbols that it multiplies.
using Polynomial = std::vector<std::pair<int64_t, std::vector<std::string>>>;

// What PyTorch recorded of a value. Symbolic numbers count as tensors of rank 0.
struct Type {
  std::string dtype;
  std::vector<std::optional<Polynomial>> shape;  // Empty for a non-polynomial extent.
  // If set, `dtype` is that of the real and imaginary parts, and the last axis of `shape` holds
  // them.
  bool is_complex = false;
};

struct Parameter {
  std::string name;
  std::string input_name;  // Its name as an input of the compiled model.
  Type type;
};

struct Weight {
  Type type;
  std::shared_ptr<const std::byte> data;  // Row-major.
};

struct Node {
  std::string name;
  std::string target;                                      // Such as "aten.add.Tensor".
  std::map<std::string, Argument, std::less<>> arguments;  // With the defaults filled in.
  std::vector<std::string> tensor_arguments;               // In the schema's order.
  std::vector<std::optional<Type>> results;                // Empty for an unused result.
  std::string promoted_dtype;                              // The result of type promotion.
};

// A whole model, or the body of a control-flow operator.
struct Function {
  std::vector<Parameter> parameters;
  std::map<std::string, Weight> weights;
  std::vector<Node> nodes;
  std::vector<std::pair<std::string, Reference>> results;
};

}  // namespace tensmith::aten
