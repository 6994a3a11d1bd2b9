// Converts nodes with complex operands or results. A complex tensor is a real one in the
// interleaved form of torch.view_as_real.
#pragma once

#include "frontends/aten/converter.h"

namespace tensmith::aten {

struct ComplexNode {
  Context context;  // It returns complex tensors in the interleaved form.
  const Node& node;
  const Lookup& lookup;
  const ConverterMap<NodeContext>& real_converters;
};

bool has_complex_values(const Node& node);
bool supports_complex_values(const Node& node);
Values convert_complex_node(const ComplexNode& node);

}  // namespace tensmith::aten
