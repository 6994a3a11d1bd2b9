// Loads libraries of custom ops for the models that use them, and calls their ops directly.
// It is part of tensmith::runtime. Errors are thrown as tensmith::ffi::Error.
#pragma once

#include <tensmith/ffi/tensor.h>

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace tensmith {

// A bool is an integer, and an integer converts to a float.
using OpAttribute = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                                 std::vector<double>, std::vector<std::string>>;
using OpAttributes = std::map<std::string, OpAttribute>;

// Returns the names of the library's ops. It stays loaded, and loading it again does nothing. It is
// native code: load only those you trust.
__attribute__((visibility("default"))) std::vector<std::string> load_ops(const std::string& path);

// Runs an op on the CPU. Inputs may be strided, and one that is omitted is null. With `threads` at
// 0, it may use one for each core.
__attribute__((visibility("default"))) std::vector<ffi::Tensor> call_op(
    const std::string& name, const std::vector<const DLTensor*>& inputs,
    const OpAttributes& attributes = {}, int threads = 0);

}  // namespace tensmith
