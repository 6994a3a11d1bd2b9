// Types, literals and ScalarOps in C, defined for every input as they are on the CPU.
#pragma once

#include "codegen/gpu/common/dialect.h"

namespace tensmith::codegen::gpu {

// The register type. Storage-only types are represented by their bit patterns.
std::string get_c_type(ir::DType dtype);
std::string get_memory_type(ir::DType dtype);
std::string format_literal(const ir::Scalar& scalar);

// Expressions for the unsigned integer with the same bits as `value`, and back.
std::string to_bits(const std::string& value, ir::DType dtype);
std::string from_bits(const std::string& bits, ir::DType dtype);

// The operands are names or literals, and so is the result.
std::string print_scalar_op(SourceWriter& out, const Dialect& dialect, ir::ScalarOp op,
                            const std::vector<std::string>& operands, ir::DType from, ir::DType to);

}  // namespace tensmith::codegen::gpu
