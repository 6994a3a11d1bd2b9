// Scans a model, including its subgraphs and called functions, before conversion, so that all
// unsupported nodes are reported in one error.
#pragma once

#include "frontends/onnx/importer.h"

namespace tensmith::onnx {

// Of subgraphs and function calls together.
inline constexpr int kMaxNestingDepth = 100;
[[noreturn]] void throw_nesting_too_deep();

// Outside the default domain, "domain.name".
std::string get_operator_name(const Node& node);
// Node names are optional, so an unnamed node is identified by its first output.
std::string format_node_name(const Node& node);

// Throws InvalidInput for a recursive function.
std::vector<UnsupportedNode> find_unsupported_nodes(const Model& model);

}  // namespace tensmith::onnx
