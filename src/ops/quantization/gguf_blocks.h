// The block formats in which GGUF files hold quantized weights.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Decodes a vector of bytes in a format such as "q4_0" to float32. Throws Unsupported for the
// formats that index large codebooks.
Value decode_gguf_blocks(Value bytes, std::string_view format, const Shape& shape);

}  // namespace tensmith::ops
