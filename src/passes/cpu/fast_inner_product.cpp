#include "passes/cpu/fast_inner_product.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "passes/common/weight_statistics.h"
#include "passes/cpu/winograd.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

Value as_matrix(Value weights) { return flatten_to_matrix(weights, weights.rank() - 1); }

// The row scales `magnitudes` [K, 1] are moved from the weights to the lhs.
Value build_fast_inner_product(Value lhs, Value weights, Value magnitudes, int tile_rows,
                               const ir::Node& node) {
  constexpr int kMultiple = ir::EquilibrateAndPackLhs::kLengthAlignment;
  Graph& graph = lhs.graph();
  const int reduction_rank = node.as<ir::Contraction>()->reduction_rank;
  const Shape rows = subrange(node.shape(), 0, node.rank() - 1);
  const SymInt steps = ceil_div(magnitudes.extent(0), 3);
  // The largest factor becomes 1, so that scaling cannot overflow.
  const Value factors = magnitudes / reduce(ScalarOp::kMax, magnitudes, {0});
  const Value equilibrated = graph.add(
      ir::EquilibrateAndPackLhs{reduction_rank}, {lhs, reshape(factors, {magnitudes.extent(0)})},
      {lhs.dtype(),
       {ceil_div(get_element_count(rows), tile_rows),
        ceil_div(3 * steps + 2, kMultiple) * kMultiple, tile_rows}});
  auto get_packed_index = [&](const Index& i, const SymInt& offset) {
    const SymInt row = ravel_index(subrange(i, 0, rows.size()), rows);
    return Index{floor_div(row, tile_rows), offset, floor_mod(row, tile_rows)};
  };
  auto get_row_metadata = [&](int offset, const Shape& shape) {
    return view(equilibrated, shape,
                [&](const Index& i) { return get_packed_index(i, 3 * steps + offset); });
  };
  const Value lhs_steps =
      view(equilibrated, concatenate(rows, Shape{steps, 3}),
           [&](const Index& i) { return get_packed_index(i, 3 * i[rows.size()] + i.back()); });

  const auto [unit, columns] = normalize_columns(as_matrix(weights), factors);
  const Value padded =
      pad(unit, {0, 0}, {3 * steps - unit.extent(0), 0}, create_scalar_like(unit, 0));
  const Value rhs_steps = reshape(padded, {steps, 3, unit.extent(1)});
  const Value column_terms =
      sum(select_index(rhs_steps, 1, 0) * select_index(rhs_steps, 1, 1), {0});

  const ir::Contraction attrs{.reduction_rank = 2, .encoding = ir::FastInnerProductEncoding{}};
  const Value accumulators = graph.add(
      attrs, {lhs_steps, rhs_steps, get_row_metadata(0, rows), squeeze(column_terms, {0})},
      node.type);
  return accumulators * get_row_metadata(1, node.shape()) * squeeze(columns, {0});
}

}  // namespace

Graph apply_fast_inner_product(const Graph& graph, const RoundingSensitivity& is_sensitive,
                               const FastInnerProductChooser& choose_tile_rows,
                               const GraphRunner& run) {
  const auto selected = select_eligible_contractions(
      graph, is_sensitive,
      [&](ir::NodeId id, Value weights) {
        const ir::Node& node = graph[id];
        const bool is_one_matrix = !node.as<ir::Contraction>()->is_depthwise &&
                                   get_element_count(get_contraction_shape(graph, node).batch) == 1;
        return is_one_matrix && choose_tile_rows(graph, node) > 0 ? as_matrix(weights) : Value();
      },
      run);
  std::map<ir::NodeId, std::vector<ir::NodeId>> by_input;
  for (const ir::NodeId id : selected) by_input[graph[id].operands[0]].push_back(id);

  return graph.rewrite([&](Graph& into, ir::NodeId id, const Values& operands) {
    if (!std::ranges::binary_search(selected, id)) return Value();
    const std::vector<ir::NodeId>& input_users = by_input[graph[id].operands[0]];
    Value magnitudes;
    for (const ir::NodeId contraction : input_users) {
      const Value weight_magnitudes = compute_row_magnitudes(
          as_matrix(copy_constant(graph, graph[contraction].operands[1], into)));
      magnitudes = magnitudes ? maximum(magnitudes, weight_magnitudes) : weight_magnitudes;
    }
    return build_fast_inner_product(operands[0], operands[1], magnitudes,
                                    choose_tile_rows(graph, graph[input_users[0]]), graph[id]);
  });
}

}  // namespace tensmith::passes
