#include "passes/cpu/pack_operands.h"

#include "ops/core/elementwise.h"
#include "ops/core/shape_ops.h"

namespace tensmith::passes {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

// [batch..., k..., n] to [batch..., panel_count, k..., panel_width].
Value pack_panels(Value x, int batch_rank, int panel_width) {
  const SymInt panels = ceil_div(x.extent(-1), panel_width);
  Shape shape = x.shape();
  shape.back() = panels * panel_width;
  const Value padded =
      x.graph().add(ir::View{ir::IndexMap::from_function(shape, [](const Index& i) { return i; })},
                    {x, create_scalar_like(x, 0)}, {x.dtype(), shape});
  shape.back() = panel_width;
  shape.insert(shape.begin() + batch_rank, panels);
  return view(padded, shape, [&](Index i) {
    i.back() += i[batch_rank] * panel_width;
    i.erase(i.begin() + batch_rank);
    return i;
  });
}

}  // namespace

Graph pack_operands(const Graph& graph, const PanelChooser& choose_panel_width) {
  return graph.rewrite([&](Graph& into, ir::NodeId id, Values operands) {
    const ir::Node& node = graph[id];
    if (!node.is<ir::Contraction>()) return Value();
    ir::Contraction attrs = *node.as<ir::Contraction>();
    const int width = attrs.has_layout<ir::RowMajorLayout>() ? choose_panel_width(graph, node) : 0;
    if (width == 0) return Value();
    attrs.rhs_layout = ir::PanelLayout{width};
    for (size_t i = 1; i <= get_packed_operands(node).size(); ++i)
      operands[i] = pack_panels(operands[i], attrs.batch_rank, width);
    return into.add(attrs, operands, node.type);
  });
}

}  // namespace tensmith::passes
