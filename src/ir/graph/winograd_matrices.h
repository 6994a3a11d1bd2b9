// The matrices of Winograd's minimal filtering F(m, 3), with m = tile_size: for m + 2 inputs d and
// three weights g, the m outputs are output * ((weights * g) . (input * d)).
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace tensmith::ir {

using Matrix = std::vector<std::vector<double>>;

inline constexpr int kWinogradTaps = 3;

struct WinogradMatrices {
  Matrix input;
  Matrix weights;
  Matrix output;
};

// Whether the node is a dense 3x3 convolution of stride 1.
bool is_winograd_eligible(const Graph& graph, const Node& node);

// `tile_size` is 2, 3 or 4.
WinogradMatrices compute_winograd_matrices(int tile_size);

}  // namespace tensmith::ir
