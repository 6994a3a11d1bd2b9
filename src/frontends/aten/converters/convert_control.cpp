// torch.cond, torch.while_loop, map and scan. Their arguments are positional.
#include "frontends/aten/converter.h"
#include "ops/control/control_flow.h"

namespace tensmith::aten {
namespace {

Values capture_values(BodyBuilder& builder, const Values& outer) {
  return map(outer, [&](Value value) { return builder.capture(value); });
}

Index extend_path(Context node, const SymInt& step) {
  return concatenate(node.execution_path(), Index{step});
}

Values convert_cond(Context node) {
  auto create_branch_body = [&](NodeContext::Name body) {
    return [&node, body](BodyBuilder& builder) {
      return import_body(node.get_function(body), builder.graph(),
                         capture_values(builder, node.get_tensors("fourth")),
                         node.execution_path());
    };
  };
  return create_branch(node.get_tensor("self", ir::kBool), create_branch_body("other"),
                       create_branch_body("third"));
}

Values convert_while_loop(Context node) {
  const Values initial = node.get_tensors("third");
  const Values additional_inputs = node.get_tensors("fourth");
  auto import_condition = [&](Graph& graph, const Values& arguments, const SymInt& iteration) {
    return import_body(node.get_function("self"), graph, arguments,
                       extend_path(node, 2 * iteration))
        .at(0);
  };
  return create_loop(
      node.graph(), std::nullopt,
      import_condition(node.graph(), concatenate(initial, additional_inputs), 0), initial,
      [&](BodyBuilder& builder, const SymInt& iteration, const Values& carried) {
        const Values captured_inputs = capture_values(builder, additional_inputs);
        const Values next = import_body(node.get_function("other"), builder.graph(),
                                        concatenate(carried, captured_inputs),
                                        extend_path(node, 2 * iteration + 1));
        return IterationResult{
            import_condition(builder.graph(), concatenate(next, captured_inputs), iteration + 1),
            next};
      });
}

// Runs the body on each slice of `sliced`. Its first results replace `initial`; the rest stack.
Values convert_scan(Context node, const Values& initial, const Values& sliced,
                    const Values& additional_inputs) {
  if (sliced.empty())
    throw_invalid_input("map and scan require at least one tensor in xs, got none");
  return create_loop(
      node.graph(), sliced[0].extent(0), {}, initial,
      [&](BodyBuilder& builder, const SymInt& iteration, const Values& carried) {
        const Values slices = map(capture_values(builder, sliced),
                                  [&](Value x) { return select_index(x, 0, iteration); });
        const Values results =
            import_body(node.get_function("self"), builder.graph(),
                        concatenate(carried, slices, capture_values(builder, additional_inputs)),
                        extend_path(node, iteration));
        return IterationResult{
            {}, subrange(results, 0, initial.size()), subrange(results, initial.size())};
      });
}

}  // namespace

void add_control_converters(ConverterTable& table) {
  table.add_converter("higher_order.cond.default", convert_cond);
  table.add_converter("higher_order.while_loop.default", convert_while_loop);
  table.add_converter("higher_order.map_impl.default", [](Context n) {
    return convert_scan(n, {}, n.get_tensors("other"), n.get_tensors("third"));
  });
  table.add_converter("higher_order.scan.default", [](Context n) {
    return convert_scan(n, n.get_tensors("other"), n.get_tensors("third"), n.get_tensors("fourth"));
  });
}

}  // namespace tensmith::aten
