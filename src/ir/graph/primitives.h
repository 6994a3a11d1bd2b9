// The primitives of the graph IR. Every frontend operator is lowered to these.
#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "ir/sym/shape.h"
#include "ir/types/dtype.h"
#include "ir/types/scalar_op.h"

namespace tensmith::ir {

struct Input {
  int index;
  bool operator==(const Input&) const = default;
};

// Row-major elements. The pointer may alias a mapped file, and need not be aligned.
struct Constant {
  std::shared_ptr<const std::byte> data;
  size_t bytes;
  // Small constants compare by content, large ones by address.
  bool operator==(const Constant& other) const;
};

// A small integer tensor that holds sizes: the result of shape arithmetic. Row-major.
struct Sizes {
  std::vector<SymInt> values;
  bool operator==(const Sizes&) const = default;
};

// An int64 tensor whose elements are a function of their index. The map has one result.
struct Iota {
  IndexMap value;
  bool operator==(const Iota&) const = default;
};

// All operands have the result's shape; broadcasting is a View.
struct Elementwise {
  ScalarOp op;
  // Marks a cast that a frontend inserted to compute a 16-bit operator in float32. It is not part
  // of the model, so the elide_rounding pass may remove the adjacent rounding.
  bool is_implicit_cast = false;
  bool operator==(const Elementwise&) const = default;
};

// result[i] = operand[source(i)]: reshape, transpose, slice, broadcast, pad, sliding windows.
// With a second, scalar operand, indices outside the first operand read that value.
struct View {
  IndexMap source;
  std::optional<IndexMap> inverse;  // Present if the view is bijective.
  bool operator==(const View& other) const { return source == other.source; }
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

// result[i] = data[source(i)], except that data axis `axes[j]` is indexed by operand j + 1,
// which has the result's shape. Negative indices count from the end; others out of range fail.
struct Gather {
  IndexMap source;
  Axes axes;
  // Negative indices fail too, and a bool operand comes before the indices. Where that is false,
  // nothing is read or checked, and the result is unspecified.
  bool is_strict = false;
  bool operator==(const Gather&) const = default;
};

// Reduces the sorted `axes` with kAdd, kMul, kMin or kMax, in unspecified order.
struct Reduce {
  ScalarOp op;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

// The operands of a Contraction hold their elements as they are.
struct DirectEncoding {
  bool operator==(const DirectEncoding&) const = default;
};

// The rhs is VNNI-packed, quantized in groups along K, or both.
struct LowPrecisionEncoding {
  static constexpr size_t kScalesOperand = 2;
  static constexpr size_t kZeroPointsOperand = 3;  // Optional.

  // If set, each uint32 of the rhs holds consecutive K elements of this dtype, lowest bits first.
  // The lhs has a trailing axis of extent get_k_pack_factor().
  std::optional<DType> packed_dtype;
  // If nonzero, each group of this many rhs rows is dequantized as (rhs - zero_point) * scale, with
  // one row of the scales and zero points, which have the layout of the rhs.
  int64_t scale_group_size = 0;
  bool operator==(const LowPrecisionEncoding&) const = default;
};

// Winograd's inner-product algorithm. K is [steps, kStepSize]. The correction term of a row or
// column is the sum over steps of element 0 times element 1. A NaN row term selects the direct
// fallback for that row.
struct FastInnerProductEncoding {
  static constexpr int kStepSize = 3;
  static constexpr size_t kRowTermsOperand = 2;
  static constexpr size_t kColumnTermsOperand = 3;
  bool operator==(const FastInnerProductEncoding&) const = default;
};

using OperandEncoding =
    std::variant<DirectEncoding, LowPrecisionEncoding, FastInnerProductEncoding>;

// [batch..., k..., n]
struct RowMajorLayout {
  bool operator==(const RowMajorLayout&) const = default;
};
// [batch..., n, k..., 1], for tensor cores.
struct KMajorLayout {
  bool operator==(const KMajorLayout&) const = default;
};
// [batch..., panel_count, k..., width], for CPU microkernels.
struct PanelLayout {
  int width;
  bool operator==(const PanelLayout&) const = default;
};

using RhsLayout = std::variant<RowMajorLayout, KMajorLayout, PanelLayout>;

// result[batch..., m..., n] = sum over k of lhs[batch..., m..., k...] * rhs[batch..., k..., n]
// The rhs, or both operands, may have lower precision than the result. Integers accumulate in
// int32, and floats in float32.
struct Contraction {
  int batch_rank = 0;
  int reduction_rank = 1;
  // The lhs has a trailing axis n too, so each column has a separate lhs.
  bool is_depthwise = false;
  OperandEncoding encoding;
  RhsLayout rhs_layout;

  template <typename Encoding>
  bool is_encoded_as() const {
    return std::holds_alternative<Encoding>(encoding);
  }
  template <typename Layout>
  bool has_layout() const {
    return std::holds_alternative<Layout>(rhs_layout);
  }
  int get_panel_width() const { return std::get<PanelLayout>(rhs_layout).width; }
  std::optional<DType> get_packed_dtype() const;
  int get_k_pack_factor() const { return get_packed_dtype() ? 32 / get_packed_dtype()->bits : 1; }
  int64_t get_scale_group_size() const;
  bool operator==(const Contraction&) const = default;
};

// Packs the lhs [rows..., k...] of a fast inner product as [tile_count, length, tile_rows], so that
// a tile is read sequentially. The `length` axis holds the flattened row times operand 1, scaled to
// about unit RMS and zero-padded to a multiple of 3; then the row's correction term (or NaN); then
// the power of two that undoes the scaling.
struct EquilibrateAndPackLhs {
  static constexpr int kLengthAlignment = 16;  // Also the maximum of tile_rows.

  int reduction_rank;
  bool operator==(const EquilibrateAndPackLhs&) const = default;
};

// Winograd input transform: [batch, tiles_h, tiles_w, span, span, channels] to [span, span, batch,
// tiles_h, tiles_w, channels].
struct WinogradInput {
  int tile_size;
  bool operator==(const WinogradInput&) const = default;
};

// Winograd output transform to [batch, height, width, channels]. Where it would be inaccurate, it
// falls back to direct convolution of the input tiles (operand 1) with the weights (operand 2).
struct WinogradOutput {
  int tile_size;
  bool operator==(const WinogradOutput&) const = default;
};

// Channels-first and unpadded: input [n, c, spatial...], weights [m, c / groups, window...]. It is
// lowered once the target selects an algorithm. Its dtype rules are those of Contraction.
struct Convolution {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  int64_t groups = 1;
  bool operator==(const Convolution&) const = default;
};

// Starts as operand 0. Then each element i of operand 1, in row-major order, is combined by `op`
// (kCopy replaces) into result[target(i)], where axis `axes[j]` is indexed by operand j + 2.
struct Scatter {
  IndexMap target;
  Axes axes;
  ScalarOp op;
  bool operator==(const Scatter&) const = default;
};

// Inclusive prefix sum or product along `axis`.
struct Scan {
  ScalarOp op;
  int axis;
  bool operator==(const Scan&) const = default;
};

// Stable argsort of the last axis, as int64 indices, optionally truncated to the top k. NaN
// compares greatest.
struct Sort {
  bool descending;
  bool operator==(const Sort&) const = default;
};

// Binds `variable` to the value of an int64 scalar, which allows data-dependent shapes.
struct BindSymbolicSize {
  SymInt variable;
  bool operator==(const BindSymbolicSize&) const = default;
};

class Graph;

struct TensorType {
  DType dtype;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

// A branch or a loop. Operand 0 is a bool scalar; the others are the inputs of every body. Bodies
// capture the enclosing size variables. The outputs are read through Result nodes.
// A branch runs body 0 if the condition is true, else body 1. A loop runs while the condition is
// true and `iteration < max_trip_count`. Its body outputs the next condition, the next values of
// the first `carried_count` inputs, and scan outputs to stack along a new axis 0.
struct ControlFlow {
  std::vector<std::shared_ptr<const Graph>> bodies;
  std::vector<TensorType> results;
  // Extents of results and loop-carried inputs that are bound from the runtime shapes.
  std::vector<SymInt> variables;
  std::optional<SymInt> iteration;  // Loops only. Equals the trip count after the loop.
  std::optional<SymInt> max_trip_count;
  int carried_count = 0;
  bool operator==(const ControlFlow&) const = default;
};

struct Result {
  int index;
  bool operator==(const Result&) const = default;
};

// A tiled region (forall). The body takes the full operands and computes one tile on one thread. A
// tile has extent `tile_size` along the last of `axes`, 1 along the other `axes`, and the full
// extent along the remaining axes.
struct TiledRegion {
  std::shared_ptr<const Graph> body;
  Axes axes;
  Index tile_indices;  // The body's tile index variable for each of `axes`.
  int64_t tile_size = 1;
  SymInt tile_extent;  // `tile_size`, or a variable of the body if the last tile may be partial.
  Axes layout;         // The result's axis order in memory, outermost first.

  // The tile count along each of `axes`.
  Shape get_grid_shape(const Shape& result) const;
  bool operator==(const TiledRegion&) const = default;
};

// A subgraph that is offloaded to an external backend. Operands are row-major.
struct External {
  std::string backend;
  std::string serialized_config;          // Opaque to the compiler.
  bool is_custom_op = false;              // If set, `backend` is the name of the op.
  std::vector<std::string> source_nodes;  // Those that a backend has claimed.
  bool operator==(const External&) const = default;
};

struct LoopNest;

// A kernel DSL computation with an explicit loop schedule; see LoopNest.
struct Nest {
  std::shared_ptr<const LoopNest> loop_nest;
  bool operator==(const Nest&) const = default;
};

using Primitive =
    std::variant<Input, Constant, Sizes, Iota, Elementwise, View, Concat, Gather, Reduce,
                 Contraction, Convolution, Scatter, Scan, Sort, BindSymbolicSize, ControlFlow,
                 Result, External, EquilibrateAndPackLhs, WinogradInput, WinogradOutput,
                 TiledRegion, Nest>;

}  // namespace tensmith::ir
