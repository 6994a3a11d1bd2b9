// Python's numbers in a graph: sizes, arithmetic on them and assertions about them. They are
// tensors of rank 0, so most of their arithmetic is in convert_elementwise.cpp.
#include "frontends/aten/converter.h"

namespace tensmith::aten {
namespace {

Value create_int_scalar(Context node, const SymInt& value) {
  return create_sizes(node.graph(), {value}, {});
}

Value convert_floordiv(Context node) {
  if (node.get_compute_dtype().is_float()) {
    return apply_op(ScalarOp::kFloor, {node.get_operand() / node.get_operand("other")});
  }
  const SymInt divisor = node.get_size("other");
  const SymInt magnitude = max(divisor, -divisor);
  require_nonnegative(node.graph(), magnitude - 1, "integer division or modulo by zero");
  // floor_div takes no negative divisor.
  const SymInt sign = is_provably_nonnegative(divisor) ? SymInt(1) : clamp(divisor, -1, 1);
  return create_int_scalar(node,
                           floor_div(node.get_size("self") * sign,
                                     require_size(node.graph(), magnitude,
                                                  "the magnitude of the divisor overflows int64")));
}

Values convert_assert(Context node) {
  const std::string message = node.has_argument("assert_msg") ? node.get_string("assert_msg")
                                                              : "an assertion of the model failed";
  node.graph().add_shape_assert(
      1 - read_integer(cast(node.get_tensor("self", ir::kBool), ir::kInt64)), message);
  return {};
}

Values convert_constrain_range(Context node) {
  const SymInt value = node.get_size("size");
  if (node.has_argument("min")) {
    require_nonnegative(
        node.graph(), value - node.get_size("min"),
        fmt::format("the model was exported for a value >= {}", node.get_int("min")));
  }
  if (node.has_argument("max")) {
    require_nonnegative(
        node.graph(), node.get_size("max") - value,
        fmt::format("the model was exported for a value <= {}", node.get_int("max")));
  }
  return {};
}

}  // namespace

void add_scalar_converters(ConverterTable& table) {
  table.add_converter("sym_size.int", [](Context n) {
    return create_int_scalar(n, n.get_tensor().extent(n.get_axis()));
  });
  table.add_converter("sym_numel", [](Context n) {
    return create_int_scalar(n, get_element_count(n.get_tensor().shape()));
  });
  // The cast to the recorded type is all that these do.
  table.add_converter(
      "_local_scalar_dense item python.sym_float.number python.sym_int.number python.trunc.number "
      "python.pos.number",
      [](Context n) { return n.get_tensor(); });
  table.add_converter("python.floordiv.number", convert_floordiv);
  table.add_converter("python.mod.number", [](Context n) {
    return n.get_operand() - convert_floordiv(n) * n.get_operand("other");
  });
  table.add_converter("python.sym_ite.number", [](Context n) {
    return where(n.get_tensor(), n.get_operand("other"), n.get_operand("third"));
  });
  table.add_converter("python.sym_sum.number", [](Context n) {
    const std::vector<SymInt> terms = n.get_sizes("self");
    return create_int_scalar(n, std::accumulate(terms.begin(), terms.end(), SymInt(0)));
  });
  table.add_converter("_assert_scalar _assert_async _assert_async.msg", convert_assert);
  table.add_converter("sym_constrain_range sym_constrain_range_for_size", convert_constrain_range);
  // The importer checks every value against its recorded type and shape.
  table.add_converter("_assert_tensor_metadata", [](Context /*node*/) { return Values(); });
}

}  // namespace tensmith::aten
