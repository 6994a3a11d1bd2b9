#include "ir/graph/winograd_matrices.h"

#include <cmath>

#include "support/containers.h"

namespace tensmith::ir {
namespace {

// The coefficients, lowest first, of the product of (x - point) over all points but `skipped`.
std::vector<double> compute_polynomial_from_roots(const std::vector<double>& points,
                                                  size_t skipped) {
  std::vector<double> product(points.size() + 1);
  product[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = points.size(); power > 0; --power) {
      product[power] = product[power - 1] - points[i] * product[power];
    }
    product[0] *= -points[i];
  }
  return product;
}

}  // namespace

bool is_winograd_eligible(const Graph& graph, const Node& node) {
  const auto* attrs = node.as<Convolution>();
  const std::vector<int64_t> ones = {1, 1};
  return attrs != nullptr && !has_low_precision_rhs(graph, node) && attrs->groups == 1 &&
         attrs->strides == ones && attrs->dilations == ones &&
         subrange(graph[node.operands[1]].shape(), 2) == Shape(2, kWinogradTaps);
}

// Toom-Cook: evaluate at a few points and at infinity, multiply, and interpolate.
WinogradMatrices compute_winograd_matrices(int tile_size) {
  // Points near 1 and their near-reciprocals have less rounding error than the usual 1 and 2.
  const std::vector<double> points = tile_size == 2 ? std::vector<double>{0, 1, -1}
                                     : tile_size == 3
                                         ? std::vector<double>{0, 1, -1, 2}
                                         : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
  WinogradMatrices matrices{.output = Matrix(tile_size)};
  for (size_t i = 0; i < points.size(); ++i) {
    matrices.input.push_back(compute_polynomial_from_roots(points, i));
    double scale = 1;
    for (size_t j = 0; j < points.size(); ++j) scale *= j == i ? 1 : points[i] - points[j];
    matrices.weights.push_back({1 / scale, points[i] / scale, points[i] * points[i] / scale});
    for (int power = 0; power < tile_size; ++power)
      matrices.output[power].push_back(std::pow(points[i], power));
  }
  matrices.input.push_back(compute_polynomial_from_roots(points, points.size()));
  matrices.weights.push_back({0, 0, 1});
  for (int power = 0; power < tile_size; ++power)
    matrices.output[power].push_back(power == tile_size - 1 ? 1 : 0);
  return matrices;
}

}  // namespace tensmith::ir
