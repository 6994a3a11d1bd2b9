#pragma once

#include "ir/sym/sym_int.h"

namespace tensmith::ir {

// The variable that the host sets to 64 random bits in each call. It is in scope in every graph and
// is passed to kernels as a size argument, so its users are never constant-folded.
inline const SymInt& get_random_seed_variable() {
  static const SymInt variable = SymInt::create_integer("random_seed");
  return variable;
}

}  // namespace tensmith::ir
