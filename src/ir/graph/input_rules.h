// The arguments that a model accepts besides tensors of exactly its input types. The runtime
// converts them to those types, so the generated code does not change.
#pragma once

#include <vector>

#include "ir/graph/primitives.h"

namespace tensmith::ir {

struct InputDefault {
  std::vector<int64_t> shape;
  Constant elements;
};

// An extent of 1 on `axis` of `input` is broadcast to that on `source_axis` of `source_input`.
struct InputBroadcast {
  int input;
  int axis;
  int source_input;
  int source_axis;
};

struct InputRules {
  std::vector<InputDefault> defaults;  // For the trailing inputs, which are optional.
  std::vector<int> vector_scalars;     // Inputs of rank 0 that also accept the shape [1].
  std::vector<InputBroadcast> broadcasts;
};

}  // namespace tensmith::ir
