// Converts calls of torch.library ops to custom operators.
#pragma once

#include "frontends/aten/converter.h"

namespace tensmith::aten {

// Empty unless a user has defined the node's operator. It refers to `node`.
Converter find_custom_op_converter(const Node& node);

}  // namespace tensmith::aten
