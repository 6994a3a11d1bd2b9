// Converts an ONNX model to the graph IR.
#pragma once

#include "frontends/frontend.h"
#include "frontends/onnx/model.h"

namespace tensmith::onnx {

using namespace frontends;  // NOLINT(google-build-using-namespace)

// Calls `read` on first use. An overridable input is a graph input if `options.shapes` names it, or
// if not folding it has no performance cost.
std::unique_ptr<Frontend> create_frontend(std::function<Model()> read, ImportOptions options);

std::vector<std::string> list_supported_operators();

}  // namespace tensmith::onnx
