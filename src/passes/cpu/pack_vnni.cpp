#include "passes/cpu/pack_vnni.h"

#include "ops/core/casts.h"
#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

Shape replace_extent(Shape shape, int axis, const SymInt& extent) {
  shape[axis] = extent;
  return shape;
}

// Pads the last axis with elements that are multiplied by zero weights. Padding an im2col view
// would materialize it, so the source image is padded instead where possible.
Value pad_reduction_axis(Value x, const SymInt& length) {
  const Shape shape = replace_extent(x.shape(), x.rank() - 1, length);
  if (shape == x.shape() || !x.node().is_unpadded_view()) return pad_to_shape(x, shape);
  const ir::IndexMap& source = x.node().as<ir::View>()->source;
  const SymInt& last = source.variables.back();
  if (last.is_constant()) return pad_to_shape(x, shape);
  const Value image = x.get_operand(0);
  Shape padded_shape = image.shape();
  for (int axis = 0; axis < image.rank(); ++axis) {
    const auto step = get_stride_along(source.image[axis], last);
    if (step && *step == 0) continue;
    // 0 * inf is NaN, so floats may read only padding, not adjacent elements.
    const bool reads_only_padding =
        source.image[axis] == last && padded_shape[axis] == x.extent(-1);
    if (!step || !is_provably_nonnegative(*step) || (x.dtype().is_float() && !reads_only_padding))
      return pad_to_shape(x, shape);
    padded_shape[axis] += *step * (length - x.extent(-1));
  }
  return view(extend_padding(image, padded_shape), shape, source);
}

// [..., K, N] to [..., ceil_div(K, k_pack_factor), N].
Value pack_along_k(Value rhs, int k_pack_factor) {
  const int axis = rhs.rank() - 2;
  const SymInt count = ceil_div(rhs.extent(axis), k_pack_factor);
  const DType bits{DType::Kind::kUInt, rhs.dtype().bits};
  const Value padded = pad_to_shape(rhs, replace_extent(rhs.shape(), axis, count * k_pack_factor));
  Value packed;
  for (int element_index = 0; element_index < k_pack_factor; ++element_index) {
    const Value element_bits = cast(
        bit_cast(narrow(padded, axis, element_index, count, k_pack_factor), bits), ir::kUInt32);
    packed = element_index == 0 ? element_bits
                                : packed | apply_binary(ScalarOp::kShiftLeft, element_bits,
                                                        element_index * bits.bits);
  }
  return packed;
}

}  // namespace

Graph pack_vnni(const Graph& graph) {
  return graph.rewrite([&](Graph& into, ir::NodeId id, Values operands) {
    const ir::Node& node = graph[id];
    if (!node.is<ir::Contraction>() || !has_low_precision_rhs(graph, node)) return Value();
    ir::Contraction attrs = *node.as<ir::Contraction>();
    attrs.encoding = ir::LowPrecisionEncoding{operands[1].dtype(), attrs.get_scale_group_size()};
    operands[1] = pack_along_k(operands[1], attrs.get_k_pack_factor());
    const SymInt packed = operands[1].extent(-2);
    const Value lhs = pad_reduction_axis(operands[0], packed * attrs.get_k_pack_factor());
    const Shape split = concatenate(replace_extent(lhs.shape(), lhs.rank() - 1, packed),
                                    Shape{attrs.get_k_pack_factor()});
    operands[0] = view(lhs, split, [&](const Index& i) {
      const size_t last = i.size() - 2;
      return concatenate(subrange(i, 0, last),
                         Index{i[last] * attrs.get_k_pack_factor() + i.back()});
    });
    return into.add(attrs, operands, node.type);
  });
}

}  // namespace tensmith::passes
