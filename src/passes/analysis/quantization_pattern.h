// Pattern matching of dequantization and upcasts, in any of their decomposed forms.
#pragma once

#include "ir/graph/graph.h"

namespace tensmith::passes {

// value = (quantized - zero_point) * scale. All have the shape of the value; `zero_point` and
// `scale` may be empty.
struct QuantizedValue {
  ir::Value quantized;
  ir::Value zero_point;
  ir::Value scale;
};

// Matches through views, zero padding and lossless casts, down to a dtype of at most 16 bits.
std::optional<QuantizedValue> match_dequantize(ir::Value x);

// Whether `x` is provably constant along `axis`, or within each group of `group_size` indices if
// that is nonzero. True for an empty Value.
bool is_constant_along(ir::Value x, int axis, int64_t group_size = 0);

// The common element of a uniform constant or a view of one; 0 for an empty Value.
std::optional<double> get_fill_value(ir::Value x);

// Casts `x` before any view that broadcasts or pads it, so that the cast fuses into the producer.
ir::Value cast_at_source(ir::Value x, ir::DType dtype);

}  // namespace tensmith::passes
