// ATen's tensor factory operators.
#include <cmath>

#include "frontends/aten/converter.h"
#include "ops/core/indexing.h"

namespace tensmith::aten {
namespace {

Value convert_full(Context node, NodeContext::Name value, const Shape& shape) {
  return broadcast_to(node.get_tensor(value, node.get_promoted_dtype()), shape);
}

Value convert_arange(Context node) {
  Graph& graph = node.graph();
  auto is_integer = [&](NodeContext::Name name) {
    return !node.get_tensor(name).dtype().is_float();
  };
  if (is_integer("start") && is_integer("end") && is_integer("step") &&
      node.get_size("step").is_constant()) {
    return arange(graph, node.get_size("start"), node.get_size("end"), node.get_int("step"));
  }
  const Value start = node.get_tensor("start", ir::kFloat64);
  const Value end = node.get_tensor("end", ir::kFloat64);
  const Value step = node.get_tensor("step", ir::kFloat64);
  auto is_constant = [&](Value x) { return get_splat_value(graph, x.id()).has_value(); };
  const SymInt count =
      is_constant(start) && is_constant(end) && is_constant(step)
          ? SymInt(static_cast<int64_t>(std::ceil(
                (node.get_float("end") - node.get_float("start")) / node.get_float("step"))))
          : read_integer(cast(apply_op(ScalarOp::kCeil, {(end - start) / step}), ir::kInt64));
  const Shape shape = {require_size(graph, count, "step must have the sign of end - start")};
  // An integer result truncates start and step, though its length does not.
  const DType dtype = node.get_promoted_dtype().is_float() ? ir::kFloat64 : ir::kInt64;
  return node.get_tensor("start", dtype) +
         cast(iota_along_axis(graph, shape, 0), dtype) * node.get_tensor("step", dtype);
}

}  // namespace

void add_constant_converters(ConverterTable& table) {
  table.add_converter("arange.start_step", convert_arange);
  table.add_converter("full",
                      [](Context n) { return convert_full(n, "fill_value", n.get_shape("size")); });
  table.add_converter(
      "full_like", [](Context n) { return convert_full(n, "fill_value", n.get_tensor().shape()); });
  table.add_converter("fill.Scalar fill.Tensor",
                      [](Context n) { return convert_full(n, "value", n.get_tensor().shape()); });
  table.add_converter("scalar_tensor", [](Context n) { return convert_full(n, "s", {}); });
  table.add_converter("empty.memory_format empty_strided empty_permuted", [](Context n) {
    return zeros(n.graph(), {n.get_promoted_dtype(), n.get_shape("size")});
  });
}

}  // namespace tensmith::aten
