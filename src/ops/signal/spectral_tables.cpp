#include "ops/signal/spectral_tables.h"

#include <numbers>

#include "ops/core/elementwise.h"
#include "ops/core/interpolation.h"
#include "ops/core/shape_ops.h"

namespace tensmith::ops {

Value create_cosine_window(Graph& graph, const SymInt& length,
                           const std::vector<double>& coefficients, bool periodic) {
  const Value phase = cast(iota_along_axis(graph, {length}, 0), ir::kFloat64) /
                      cast_size(graph, max(periodic ? length : length - 1, 1), ir::kFloat64);
  Value window = create_scalar_like(phase, coefficients[0]);
  for (int k = 1; k < std::ssize(coefficients); ++k) {
    window =
        window + coefficients[k] * apply_op(ScalarOp::kCos, {phase * (2 * std::numbers::pi * k)});
  }
  return window;
}

Value create_mel_filterbank(const SymInt& bands, const SymInt& length, Value sample_rate,
                            Value lower_edge_hertz, Value upper_edge_hertz) {
  constexpr double kMelBreakHertz = 700;
  Graph& graph = sample_rate.graph();
  auto to_float64 = [](Value x) { return cast(reshape(x, {}), ir::kFloat64); };
  auto to_mel = [&](Value hertz) {
    return apply_op(ScalarOp::kLog1p, {to_float64(hertz) / kMelBreakHertz});
  };
  auto create_indices = [&](const SymInt& count) {
    return cast(iota_along_axis(graph, {count}, 0), ir::kFloat64);
  };
  const Value step = (to_mel(upper_edge_hertz) - to_mel(lower_edge_hertz)) /
                     cast_size(graph, bands + 2, ir::kFloat64);
  auto compute_edge_bin = [&](int index) {
    const Value hertz =
        kMelBreakHertz * apply_op(ScalarOp::kExpm1, {(create_indices(bands) + index) * step +
                                                     to_mel(lower_edge_hertz)});
    return apply_op(ScalarOp::kFloor,
                    {cast_size(graph, length + 1, ir::kFloat64) * hertz / to_float64(sample_rate)});
  };
  const Value bin = unsqueeze(create_indices(floor_div(length, 2) + 1), {1});
  const Value outer_edge =
      where(bin < compute_edge_bin(1), compute_edge_bin(0), compute_edge_bin(2));
  const Value slope = abs(bin - compute_edge_bin(1)) / abs(outer_edge - compute_edge_bin(1));
  return where(equal(bin, compute_edge_bin(1)), 1, maximum(1 - slope, 0));
}

}  // namespace tensmith::ops
