#include "frontends/onnx/unsupported_ops.h"

#include <set>

#include "frontends/onnx/custom_ops.h"
#include "frontends/onnx/legacy_opsets.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/signatures.h"

namespace tensmith::onnx {
namespace {

constexpr int kStringElementType = 8;

bool uses_string_tensors(const Node& node) {
  constexpr std::string_view kOperators[] = {"RegexFullMatch", "StringConcat", "StringNormalizer",
                                             "StringSplit"};
  if (!node.domain.empty()) return false;
  if (node.op_type != "Constant") return contains(kOperators, node.op_type);
  return std::ranges::any_of(node.attributes, [](const auto& entry) {
    const auto* tensor = std::get_if<Tensor>(&entry.second);
    return entry.first.starts_with("value_string") ||
           (tensor != nullptr && tensor->element_type == kStringElementType);
  });
}

// Why the node cannot be converted: nullopt if it can, and an empty string for an unknown operator.
std::optional<std::string> find_rejection_reason(const Node& node) {
  if (uses_string_tensors(node)) return "string tensors are not supported";
  if (node.domain.ends_with(".training")) return "training is not supported";
  if (node.domain == "com.microsoft.nchwc") {
    return "its weights are packed for one CPU; save the model at ORT_ENABLE_EXTENDED or below";
  }
  const std::string name = get_operator_name(node);
  if (!get_converters().contains(name) && !get_structured_converters().contains(name)) {
    return find_custom_op_converter(node) ? std::nullopt : std::optional<std::string>("");
  }
  if (node.opset >= get_min_opset(node)) return find_signature_mismatch(node);
  return fmt::format("opset {} is too old; convert the model to {} with onnx.version_converter",
                     node.opset, get_min_opset(node));
}

class UnsupportedOpScanner {
 public:
  explicit UnsupportedOpScanner(const Model& model) : model_(model) { visit_body(model, "", 0); }
  std::vector<UnsupportedNode> release_nodes() && { return std::move(unsupported_nodes_); }

 private:
  void visit_body(const Body& body, const std::string& location, int depth) {
    if (depth > kMaxNestingDepth) throw_nesting_too_deep();
    for (const Node& node : body.nodes) {
      const Function* function = model_.find_function(node);
      if (const auto reason = function != nullptr ? find_signature_mismatch(node, *function)
                                                  : find_rejection_reason(node)) {
        unsupported_nodes_.push_back(
            {get_operator_name(node) + (reason->empty() ? "" : " (" + *reason + ")"),
             format_node_name(node) + location});
      }
      if (function != nullptr) visit_call(*function, get_operator_name(node), depth);
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) {
          visit_body(**subgraph, " in " + get_operator_name(node) + " " + format_node_name(node),
                     depth + 1);
        }
      }
    }
  }

  void visit_call(const Function& function, const std::string& name, int depth) {
    if (finished_.contains(&function)) return;
    if (!started_.insert(&function).second)
      throw_invalid_input("the function {:?} calls itself; recursion is not supported", name);
    visit_body(function, fmt::format(" in the function {:?}", name), depth + 1);
    finished_.insert(&function);
  }

  const Model& model_;
  std::set<const Function*> started_;
  std::set<const Function*> finished_;
  std::vector<UnsupportedNode> unsupported_nodes_;
};

}  // namespace

void throw_nesting_too_deep() {
  throw_unsupported("functions and subgraphs exceed the maximum nesting depth of {}",
                    kMaxNestingDepth);
}

std::string get_operator_name(const Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

std::string format_node_name(const Node& node) {
  return fmt::format("{:?}",
                     node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

std::vector<UnsupportedNode> find_unsupported_nodes(const Model& model) {
  return UnsupportedOpScanner(model).release_nodes();
}

}  // namespace tensmith::onnx
