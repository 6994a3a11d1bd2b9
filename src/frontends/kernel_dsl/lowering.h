// A kernel definition, and its lowering to the graph IR.
#pragma once

#include "frontends/frontend.h"
#include "frontends/kernel_dsl/expression.h"

namespace tensmith::kernel {

struct KernelDefinition {
  std::vector<TensorPtr> arguments;
  std::vector<TensorPtr> results;
  std::vector<ir::ShapeAssert> shape_asserts;
};

// Converts a condition on sizes to a shape assertion. Throws InvalidInput if it is statically
// false.
ir::ShapeAssert make_shape_assert(const Expr& condition, const std::string& message);

// Inlines the kernel into `graph` as ordinary nodes, and returns its results.
ir::Values lower_kernel(ir::Graph& graph, const KernelDefinition& definition,
                        const ir::Values& arguments);
// Lowers the kernel to a standalone graph.
std::unique_ptr<frontends::Frontend> create_frontend(KernelDefinition definition,
                                                     const frontends::ImportOptions& options);

}  // namespace tensmith::kernel
