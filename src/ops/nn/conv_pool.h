// Convolution and pooling: operators over windows of a channels-first tensor [n, c, spatial...].
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Each list has one entry for each spatial axis.
struct Window {
  std::vector<int64_t> extents;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Shape pads_before;
  Shape pads_after;
  // Keeps a last, partial window if it starts inside the input.
  bool ceil_mode = false;
  // ONNX's pools round the count of windows toward zero: an input that is smaller than the window
  // by less than a stride has one partial window, and by less than two strides has none.
  bool allow_small_input = false;

  // One element, over `rank` spatial axes.
  static Window create_pointwise(int rank);

  // The effective kernel size: (extent - 1) * dilation + 1.
  SymInt get_dilated_extent(size_t axis) const;
  // How many windows fit along each spatial axis of `x`.
  Shape compute_output_extents(Value x) const;
  // Throws InvalidInput unless each list has one valid entry for each spatial axis of `x`.
  void validate_input(Value x) const;
  // Chooses pads so that each output extent is the input's divided by the stride, rounded up.
  void set_same_padding(Value x, bool is_same_upper);
};

// `bias` may be empty.
Value convolution(Value x, Value weights, Value bias, const Window& window, int64_t groups);
Value max_pool(Value x, const Window& window);
// The flat index in `x` of each window's first maximum. `column_major` reverses the spatial axes.
Value max_pool_indices(Value x, const Window& window, bool column_major);
// The sum of each window.
Value sum_pool(Value x, const Window& window);
Value average_pool(Value x, const Window& window, bool count_include_pad);
// x / (bias + alpha * the mean of x^2 over `size` adjacent channels)^beta.
Value local_response_norm(Value x, int64_t size, double alpha, double beta, double bias);

}  // namespace tensmith::ops
