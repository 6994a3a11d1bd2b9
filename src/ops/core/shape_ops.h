// Shape and data movement operators.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

using IndexFunction = std::function<Index(const Index&)>;

// result[i] = x[source(i)]. The caller makes sure that the indices are in range.
Value view(Value x, const Shape& shape, const IndexFunction& source);
// Views `x` with a `shape` that is equal at run time but has different symbolic expressions.
Value assume_shape(Value x, const Shape& shape);

// NumPy's rule. Sizes that are only known at run time may turn out to be 1.
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);
Value zeros(Graph& graph, const ir::TensorType& type);
// Shapes a vector so that it broadcasts along `axis` of a tensor of rank `rank`.
Value align_to_axis(Value vector, int axis, int rank);

// One extent may be -1, and is then inferred.
Value reshape(Value x, Shape shape);
// Reshapes to [product of the extents before `axis`, product of the others].
Value flatten_to_matrix(Value x, int axis);
Value transpose(Value x, const Axes& order);
Value move_axis(Value x, int from, int to);
Value squeeze(Value x, const Axes& axes);
Value unsqueeze(Value x, const Axes& axes);
Value tile(Value x, const std::vector<SymInt>& repeats);

// `count` elements from `start`, which the caller keeps in range.
Value narrow(Value x, int axis, const SymInt& start, const SymInt& count, const SymInt& step = 1);
// Selects `index` along `axis` and removes the axis. The caller keeps `index` in range.
Value select_index(Value x, int axis, const SymInt& index);
Value reverse(Value x, int axis);
// Python's rule: negative bounds count from the end, and bounds are clamped.
Value slice(Value x, int axis, const SymInt& start, const SymInt& end, SymInt step);
Values split(Value x, int axis, const std::vector<SymInt>& extents);
Value concat(const Values& parts, int axis);

enum class PadMode { kEdge, kReflect, kWrap };
// One amount for each axis. Negative amounts crop.
Value pad(Value x, const Shape& before, const Shape& after, Value fill);
Value pad(Value x, const Shape& before, const Shape& after, PadMode mode);
// Adds zeros at the end of each axis.
Value pad_to_shape(Value x, const Shape& shape);
// Like pad_to_shape, but an existing pad is extended with its fill value, so that each index has
// one bounds check.
Value extend_padding(Value x, const Shape& shape);

Value depth_to_space(Value x, int64_t block, bool channels_outermost);
Value space_to_depth(Value x, int64_t block, bool channels_outermost);

}  // namespace tensmith::ops
