// ONNX's If.
#include "frontends/onnx/scope.h"

namespace tensmith::onnx {
namespace {

// Converts one branch into `region`, or inlines it if `region` is null.
using BranchConverter = std::function<OnnxValues(bool is_then, BodyBuilder* region)>;

struct InvalidBranch {
  bool is_then;
  std::string reason;
};

OnnxValues emit_conditional(Value condition, const BranchConverter& convert_branch) {
  ValueFlattener flattener;
  auto create_branch_body = [&](bool is_then) {
    return [&, is_then](BodyBuilder& region) {
      OnnxValues results;
      try {
        results = convert_branch(is_then, &region);
      } catch (const InvalidInput& error) {
        throw InvalidBranch{is_then, error.what()};
      }
      return flattener.flatten_values(region.graph(), results);
    };
  };
  Values results = retry_until_fixed_point([&] {
    return create_branch(condition, create_branch_body(true), create_branch_body(false));
  });
  return flattener.unflatten_values(condition.graph(), results);
}

OnnxValues emit_asserted_branch(Value condition, bool is_then,
                                const BranchConverter& convert_branch,
                                const std::string& error_message) {
  require_equal(condition.graph(), read_integer(condition), is_then ? 1 : 0, error_message);
  return convert_branch(is_then, nullptr);
}

// A branch that is invalid for these input types is an error only if it is taken at run time.
OnnxValues emit_valid_branches(Value condition, const BranchConverter& convert_branch) {
  try {
    return emit_conditional(condition, convert_branch);
  } catch (const InvalidBranch& invalid_branch) {
    return emit_asserted_branch(condition, !invalid_branch.is_then, convert_branch,
                                invalid_branch.reason);
  }
}

// For squeeze() on a dynamic axis, exporters emit an If whose branches differ in rank.
bool select_branch(StructuredContext node) {
  const Value condition = node.get_input(0);
  Value as_sizes = condition;
  if (!condition.node().is<ir::Sizes>()) {
    // Every case must see the same size variable, and not read the tensor again.
    as_sizes =
        cast(create_sizes(node.graph(), {read_integer(condition)}, Shape(condition.rank(), 1)),
             ir::kBool);
    node.scope().redefine_value(node.get_input_name(0), as_sizes);
  }
  const SymInt value = read_integer(as_sizes);
  const auto expected =
      depends_on_data(value) ? std::nullopt : std::optional(get_size_hint(value) != 0);
  return node.scope().select_case({value, expected, node.get_input_name(0)});
}

OnnxValues convert_if(StructuredContext node) {
  const Value condition = node.get_input(0);
  if (!condition.dtype().is_bool()) {
    throw_invalid_input("the condition must be bool, not {}", to_string(condition.type()));
  }
  auto convert_branch = [&](bool is_then, BodyBuilder* region) {
    const Body& body = node.get_subgraph(is_then ? "then_branch" : "else_branch");
    return node.scope().convert_subgraph(body, {}, region);
  };
  if (const auto constant_condition = get_splat_value(node.graph(), condition.id())) {
    return convert_branch(constant_condition->to_integer() != 0, nullptr);
  }
  if (condition.node().is<ir::Sizes>()) {
    const auto assumed = node.scope().find_assumed_value(read_integer(condition));
    if (assumed) return convert_branch(*assumed, nullptr);
  }
  try {
    return emit_valid_branches(condition, convert_branch);
  } catch (const RankMismatch&) {
    return convert_branch(select_branch(node), nullptr);
  }
}

}  // namespace

void add_if_converter(StructuredConverterTable& table) { table["If"] = convert_if; }

}  // namespace tensmith::onnx
