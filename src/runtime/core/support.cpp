#include "runtime/core/support.h"

#include "runtime/core/system.h"

namespace tensmith::runtime {

void* allocate_aligned(size_t bytes, size_t alignment) {
  return libc::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

}  // namespace tensmith::runtime
