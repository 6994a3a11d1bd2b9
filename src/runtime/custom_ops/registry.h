// The custom ops of this process. Their libraries stay loaded. Any thread may call these.
#pragma once

#include <functional>

#include "runtime/custom_ops/op.h"

namespace tensmith::runtime {

// Adds all of the library's ops, or none: a duplicate name throws ValueError.
std::vector<const Op*> load_op_library(const std::string& path);
std::vector<const Op*> list_loaded_ops();
// Null if no loaded library has it.
__attribute__((visibility("default"))) const Op* find_loaded_op(const std::string& name);

// Like find_loaded_op, but also searches: the files in TENSMITH_OP_PATH; `file` and libNAMESPACE.so
// in its directories; and the package NAMESPACE.
__attribute__((visibility("default"))) const Op* find_op(const std::string& name,
                                                         const std::string& file = "");
// Throws FileNotFoundError, instead of returning null.
const Op& require_op(const std::string& name, const std::string& file = "");

// A host-language callback that loads the installed package for an op namespace, if any.
using PackageLoader = std::function<void(const std::string& op_namespace)>;
void set_package_loader(PackageLoader loader);

}  // namespace tensmith::runtime
