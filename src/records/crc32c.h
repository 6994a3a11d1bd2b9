#pragma once

#include <string_view>

#include "runtime/core/crc32c.h"

namespace tensmith::records {

inline uint32_t compute_crc32c(std::string_view bytes) {
  return runtime::compute_crc32c(bytes.data(), bytes.size());
}

inline uint32_t compute_crc32c_by_table(std::string_view bytes) {
  return runtime::compute_crc32c_by_table(bytes.data(), bytes.size());
}

}  // namespace tensmith::records
