// Transposed convolution, col2im and unpooling: each input element contributes to a window of the
// output. The window's pads crop that output.
#pragma once

#include "ops/nn/conv_pool.h"

namespace tensmith::ops {

// The spatial output extents of a transposed convolution, without output padding.
Shape compute_transposed_extents(Value x, const Window& window);

// Sets the leading pad of a spatial `axis`, whose output has `extent` with the current pads, so
// that it is cropped equally on both sides to `cropped_extent`.
void set_transposed_same_padding(Window& window, size_t axis, const SymInt& extent,
                                 const SymInt& cropped_extent, bool is_same_upper);

// `weights` is [c, m / groups, window...] and `bias` may be empty. `extents` are the spatial output
// extents; elements beyond compute_transposed_extents equal the bias.
Value conv_transpose(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                     const Shape& extents);

// Sums the windows `columns`, [n, c * taps, windows], into an image of spatial `extents`.
Value col2im(Value columns, const Window& window, const Shape& extents);

// Scatters `x` into zeros at `indices`, which are those of max_pool_indices.
Value max_unpool(Value x, Value indices, const Shape& shape);

}  // namespace tensmith::ops
