#include "passes/cpu/winograd.h"

#include "ir/graph/winograd_matrices.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "passes/common/lower_convolutions.h"
#include "passes/common/weight_statistics.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

// [outputs, inputs, 3, 3] to [3, 3, inputs, outputs].
Value transpose_to_hwio(Value weights) { return transpose(weights, {2, 3, 1, 0}); }

Value transform_weights(Value taps, int tile) {
  const ir::Matrix rows = ir::compute_winograd_matrices(tile).weights;
  std::vector<Scalar> kronecker_product;
  for (const auto& vertical : rows) {
    for (const auto& horizontal : rows) {
      for (const double a : vertical) {
        for (const double b : horizontal)
          kronecker_product.push_back(Scalar::from_double(taps.dtype(), a * b));
      }
    }
  }
  const int64_t span = std::ssize(rows);
  const Value matrix = taps.graph().add_constant(
      taps.dtype(), {span * span, ir::kWinogradTaps * ir::kWinogradTaps}, kronecker_product);
  return reshape(matmul(matrix, flatten_to_matrix(taps, 2)),
                 {span, span, taps.extent(2), taps.extent(3)});
}

Value build_winograd_convolution(Value x, Value weights, const Shape& result, int tile) {
  Graph& graph = x.graph();
  const Shape span(2, tile + ir::kWinogradTaps - 1);
  const Shape tiles = {result[0], ceil_div(result[2], tile), ceil_div(result[3], tile)};
  const Shape inputs = {x.extent(1)};
  const Shape outputs = {result[1]};
  const Value padded_input = extend_padding(
      copy_graph_input(x),
      {tiles[0], inputs[0], (tiles[1] - 1) * tile + span[0], (tiles[2] - 1) * tile + span[1]});
  const Value windows = view(padded_input, concatenate(tiles, span, inputs), [&](const Index& i) {
    return Index{i[0], i[5], i[1] * tile + i[3], i[2] * tile + i[4]};
  });
  const Value taps = transpose_to_hwio(weights);
  const Value transformed_input =
      graph.add(ir::WinogradInput{tile}, {windows}, {x.dtype(), concatenate(span, tiles, inputs)});
  const Value contractions = graph.add(ir::Contraction{.batch_rank = 2},
                                       {transformed_input, transform_weights(taps, tile)},
                                       {x.dtype(), concatenate(span, tiles, outputs)});
  const Value image = graph.add(ir::WinogradOutput{tile}, {contractions, windows, taps},
                                {x.dtype(), {result[0], result[2], result[3], result[1]}});
  return move_axis(image, 3, 1);
}

}  // namespace

std::vector<ir::NodeId> select_eligible_contractions(
    const Graph& graph, const RoundingSensitivity& is_sensitive,
    const std::function<Value(ir::NodeId, Value weights)>& get_matrix, const GraphRunner& run) {
  return select_by_weights(
      graph,
      [&](ir::NodeId id, Value weights) {
        if (is_sensitive[id] || weights.dtype() != ir::kFloat32) return Value();
        const Value matrix = get_matrix(id, weights);
        return matrix ? is_dense(matrix) & ~has_fixed_point_column(matrix) : Value();
      },
      run);
}

Graph apply_winograd(const Graph& graph, const RoundingSensitivity& is_sensitive,
                     const WinogradChooser& choose_tile_size, const GraphRunner& run) {
  const auto selected = select_eligible_contractions(
      graph, is_sensitive,
      [&](ir::NodeId id, Value weights) {
        const bool is_eligible =
            is_winograd_eligible(graph, graph[id]) && choose_tile_size(graph, graph[id]) > 0;
        return is_eligible ? flatten_to_matrix(transpose_to_hwio(weights), 3) : Value();
      },
      run);
  return graph.rewrite([&](Graph& /*into*/, ir::NodeId id, const Values& operands) {
    if (!std::ranges::binary_search(selected, id)) return Value();
    return build_winograd_convolution(operands[0], operands[1], graph[id].shape(),
                                      choose_tile_size(graph, graph[id]));
  });
}

}  // namespace tensmith::passes
