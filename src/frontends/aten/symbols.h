// Maps PyTorch's size symbols to SymInt values.
#pragma once

#include "frontends/aten/importer.h"

namespace tensmith::aten {

class SymbolTable {
 public:
  // Adds the model's inputs to `graph`, and binds the symbols in their shapes.
  ir::Values add_inputs(ir::Graph& graph, const std::vector<Parameter>& parameters,
                        const InputShapes& user_shapes);

  // `value` with the shape that PyTorch recorded. PyTorch proves equalities that SymInt cannot,
  // such as min(n, 512) == n. Assuming them, with a run-time assertion, removes dynamic broadcasts
  // from the kernels.
  ir::Value apply_recorded_shape(ir::Value value, const Type& recorded);

 private:
  // Returns nullopt if a symbol is unbound.
  std::optional<ir::SymInt> evaluate_polynomial(const std::optional<Polynomial>& polynomial) const;
  // Solves `scale * symbol + offset == value` for the symbol, unless it is already bound.
  void solve_for_symbol(const Polynomial& polynomial, const ir::SymInt& value);

  std::map<std::string, ir::SymInt> values_;
};

// Throws Unsupported if the IR has no dtype `name`.
ir::DType parse_dtype(const std::string& name);
ir::TensorType get_weight_type(const Weight& weight);

}  // namespace tensmith::aten
