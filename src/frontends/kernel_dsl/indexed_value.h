// The values of an expression over its index space, as a graph IR node.
#pragma once

#include "frontends/kernel_dsl/expression.h"

namespace tensmith::kernel {

// `value` has one axis per variable. Omitting the variables that an expression does not depend on
// hoists it out of their loops.
struct IndexedValue {
  ir::Value value;
  Index variables;
};

Shape get_variable_shape(const Index& variables);
// The view source[source_index] over `variables`. A constant variable denotes an axis of extent 1.
// With `fill`, `source_index` may be out of bounds.
ir::Value create_indexed_view(ir::Value source, const Index& source_index, const Index& variables,
                              ir::Value fill = {});
// Broadcasts `operand` to `variables`, a superset of its variables.
inline ir::Value broadcast_to_variables(const IndexedValue& operand, const Index& variables) {
  return create_indexed_view(operand.value, operand.variables, variables);
}
// Reduces over `axes`. `terms` need not depend on them.
IndexedValue reduce_axes(ir::ScalarOp op, const IndexedValue& terms, const AxisList& axes);
// The sum over `axes` of the product of `factors`, as a convolution or matmuls. Returns nullopt if
// no element of a factor is reused.
std::optional<IndexedValue> try_contract(const std::vector<IndexedValue>& factors,
                                         const AxisList& axes);

}  // namespace tensmith::kernel
