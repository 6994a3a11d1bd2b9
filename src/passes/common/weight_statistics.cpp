#include "passes/common/weight_statistics.h"

#include <numbers>

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

// Smaller weights are treated as zero: rescaling them is useless, and their squares underflow.
constexpr double kMinMagnitude = 0x1p-50;

Value round_down_to_power_of_two(Value x) {
  constexpr int64_t kExponentBits = 0x7F800000;
  const Value bits = bit_cast(maximum(cast(x, ir::kFloat32), kMinMagnitude), ir::kInt32);
  return bit_cast(bits & create_scalar(x.graph(), Scalar::from_integer(ir::kInt32, kExponentBits)),
                  ir::kFloat32);
}

Value compute_magnitudes(Value x, int axis) {
  return round_down_to_power_of_two(sqrt(mean(x * x, {axis})) * std::numbers::sqrt2);
}

Value compute_column_maxima(Value matrix) { return reduce(ScalarOp::kMax, abs(matrix), {0}); }

// Training leaves some channels with near-zero weights, in any pattern.
Value find_dead_columns(Value matrix) {
  constexpr double kDeadColumn = 0x1p-15;
  const Value maxima = compute_column_maxima(matrix);
  return maxima < reduce(ScalarOp::kMax, maxima, {1}) * kDeadColumn;
}

}  // namespace

Value compute_row_magnitudes(Value matrix) { return compute_magnitudes(matrix, 1); }

NormalizedColumns normalize_columns(Value matrix, Value row_scales) {
  const Value equilibrated = matrix * (1 / row_scales);
  const Value magnitudes = compute_magnitudes(equilibrated, 0);
  return {equilibrated * (1 / magnitudes), magnitudes};
}

Value is_dense(Value matrix) {
  constexpr double kMinSignificantValue = 1.0 / 64;
  constexpr double kMinSignificantFraction = 0.5;
  const Value rows = compute_row_magnitudes(matrix);
  const Value unit = normalize_columns(matrix, rows).matrix;
  const Value fraction = mean(cast(abs(unit) >= kMinSignificantValue, ir::kFloat32), {0});
  return reduce(ScalarOp::kMin, (fraction >= kMinSignificantFraction) | find_dead_columns(matrix),
                {1}) &
         reduce(ScalarOp::kMin, rows < 1 / kMinMagnitude, {0});
}

Value has_fixed_point_column(Value matrix) {
  // With a larger bound, trained weights that were rounded to bfloat16 would match too.
  constexpr double kMaxMultiple = 0x1p12;
  const Value scale =
      maximum(kMaxMultiple / round_down_to_power_of_two(compute_column_maxima(matrix)), 1);
  const Value multiples = matrix * cast(scale, matrix.dtype());
  const Value is_fixed_point =
      reduce(ScalarOp::kMin, equal(multiples, apply_op(ScalarOp::kRound, {multiples})), {0});
  return reduce(ScalarOp::kMax, is_fixed_point & ~find_dead_columns(matrix), {1});
}

std::vector<ir::NodeId> select_by_weights(const Graph& graph, const WeightPredicate& predicate,
                                          const GraphRunner& run) {
  const std::vector<bool> is_constant = find_constant_nodes(graph);
  std::vector<ir::NodeId> candidates;
  std::vector<ir::NodeId> checks;
  const Graph with_checks =
      graph.rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
        const ir::Node& node = graph[id];
        if (!node.is_contraction_or_conv() || has_low_precision_rhs(graph, node) ||
            !is_constant[node.operands[1]] || is_constant[id])
          return Value();
        if (const Value check = predicate(id, operands[1])) {
          candidates.push_back(id);
          checks.push_back(check.id());
        }
        return Value();
      });
  if (candidates.empty()) return {};
  const std::vector<ir::Constant> results = evaluate_constants(with_checks, checks, run);
  std::vector<ir::NodeId> selected;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (*results[i].data != std::byte{0}) selected.push_back(candidates[i]);
  }
  return selected;
}

}  // namespace tensmith::passes
