#pragma once

#include "runtime/core/error.h"

namespace tensmith::runtime {

// Reads 64 bits from the kernel. A generator's state would be duplicated by a fork or a snapshot.
bool draw_random_seed(int64_t* seed, Error& error);

}  // namespace tensmith::runtime
