// Converts a graph of ATen operators to the graph IR.
#pragma once

#include "frontends/aten/program.h"
#include "frontends/frontend.h"

namespace tensmith::aten {

using namespace frontends;  // NOLINT(google-build-using-namespace)

std::unique_ptr<Frontend> create_frontend(Function function, InputBindings bindings,
                                          const ImportOptions& options);

struct RejectedNode {
  std::string name;
  std::string message;
  enum class Cause : uint8_t { kNoConverter, kArguments, kInternalError } cause;
};

// The top-level nodes that the import would fail on. A graph input replaces each result of
// a rejected node, so one pass finds them all.
std::vector<RejectedNode> find_rejected_nodes(const Function& function);

// The body of a control-flow operator, applied to `arguments` of `graph`.
// `execution_path` is that of the operator (see NodeContext), extended for this run of the body.
ir::Values import_body(const Function& body, ir::Graph& graph, const ir::Values& arguments,
                       const ir::Index& execution_path);

std::vector<std::string> list_supported_operators();

}  // namespace tensmith::aten
