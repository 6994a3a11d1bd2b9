#include "passes/gpu/split_reductions.h"

#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::passes {

using namespace ops;  // NOLINT(google-build-using-namespace)

Graph split_reductions(const Graph& graph) {
  constexpr int64_t kSplitCount = 256;
  constexpr int64_t kMaxResults = 64;
  constexpr int64_t kMinReductionLength = int64_t{1} << 17U;
  return graph.rewrite([&](Graph& into, ir::NodeId id, const Values& operands) {
    const ir::Node& node = graph[id];
    const auto* attrs = node.as<ir::Reduce>();
    if (attrs == nullptr) return Value();
    const Value x = operands[0];
    const SymInt results = get_element_count(node.shape());
    const SymInt length = get_element_count(select_indices(x.shape(), attrs->axes));
    // A dynamic length is assumed to be long only for a full reduction to a scalar.
    const bool is_profitable = length.is_constant() ? length.value() >= kMinReductionLength &&
                                                          get_size_hint(results) <= kMaxResults
                                                    : results == 1;
    if (!is_profitable) return Value();

    const int axis =
        std::ranges::max(attrs->axes, {}, [&](int each) { return get_size_hint(x.extent(each)); });
    const SymInt& extent = x.extent(axis);
    const SymInt chunk_length = ceil_div(extent, kSplitCount);
    const SymInt chunk_count = extent.is_constant() ? ceil_div(extent, chunk_length) : kSplitCount;
    Shape end_padding(x.rank());
    end_padding[axis] = chunk_count * chunk_length - extent;
    const Value padded = pad(x, Shape(x.rank()), end_padding,
                             create_scalar(into, get_reduction_identity(attrs->op, x.dtype())));
    Shape shape = concatenate(x.shape(), Shape{chunk_count});
    shape[axis] = chunk_length;
    const Value chunks = view(padded, shape, [&](Index i) {
      i[axis] += i.back() * chunk_length;
      i.pop_back();
      return i;
    });
    const Value partial =
        into.add(*attrs, {chunks}, {x.dtype(), concatenate(node.shape(), Shape{chunk_count})});
    return into.add(ir::Reduce{attrs->op, {node.rank()}}, {partial}, node.type);
  });
}

}  // namespace tensmith::passes
