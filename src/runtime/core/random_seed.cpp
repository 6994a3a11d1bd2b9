#include "runtime/core/random_seed.h"

#include "runtime/core/system.h"

namespace tensmith::runtime {

bool draw_random_seed(int64_t* seed, Error& error) {
  if (libc::getentropy(seed, sizeof *seed) == 0) return true;
  error.raise("OSError") << "cannot seed the model's random operators: getentropy failed";
  return false;
}

}  // namespace tensmith::runtime
