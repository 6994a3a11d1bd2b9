// Statistics of constant weights, written as graphs so that constant folding computes them.
#pragma once

#include <map>

#include "passes/common/fold_constants.h"

namespace tensmith::passes {

// For a matrix [K, N], the power of two nearest to each row's RMS, with shape [K, 1].
ir::Value compute_row_magnitudes(ir::Value matrix);

struct NormalizedColumns {
  ir::Value matrix;      // Each column near unit RMS.
  ir::Value magnitudes;  // [1, columns]: the powers of two that were divided out.
};
// Divides the rows by `row_scales` first.
NormalizedColumns normalize_columns(ir::Value matrix, ir::Value row_scales);

// Whether a matrix [K, N] is finite, and has no column that is sparse or dominated by outliers.
ir::Value is_dense(ir::Value matrix);

// Whether a column of a matrix [K, N] holds only integers, or only small multiples of one power of
// two. Direct sums of such weights are exact on integer-valued data.
ir::Value has_fixed_point_column(ir::Value matrix);

// Builds a one-element bool from a node's weights, or returns an empty Value to skip the node.
using WeightPredicate = std::function<ir::Value(ir::NodeId node, ir::Value weights)>;

// The GEMMs and convolutions, in order, whose constant, full-precision weights satisfy `predicate`.
std::vector<ir::NodeId> select_by_weights(const ir::Graph& graph, const WeightPredicate& predicate,
                                          const GraphRunner& run);

}  // namespace tensmith::passes
