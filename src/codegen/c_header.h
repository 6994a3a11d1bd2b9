// The C interface of a model with an embedded runtime.
#pragma once

#include <string>

#include "ir/program/program.h"

namespace tensmith::codegen {

// The prefix of the model's C symbols: "my_net_model" for "my-net".
std::string get_c_prefix(const std::string& module_name);

// The header is valid C and C++ and includes only standard headers. It omits the last
// `optional_input_count` inputs, which use their defaults.
std::string generate_c_header(const ir::Program& program, const std::string& module_name,
                              size_t optional_input_count);

}  // namespace tensmith::codegen
