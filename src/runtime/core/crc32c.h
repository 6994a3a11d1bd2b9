// CRC-32C (Castagnoli), for the checksums of models and of record streams.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace tensmith::runtime {

// Uses the hardware CRC instruction if available.
uint32_t compute_crc32c(const char* bytes, size_t byte_count);

// Table-driven fallback.
uint32_t compute_crc32c_by_table(const char* bytes, size_t byte_count);

// The CRC of a buffer is the XOR of its parts' CRCs, each shifted by the number of bytes after it.
uint32_t shift_crc32c(uint32_t crc, size_t byte_count);

}  // namespace tensmith::runtime
