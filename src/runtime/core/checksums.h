// Verifies a loaded model. library_checksums.h verifies its file before loading.
#pragma once

#include <tensmith/model_abi.h>

#include "runtime/core/thread_pool.h"

namespace tensmith::runtime {

// False if the environment variable TENSMITH_SKIP_CHECKSUMS is 1.
bool are_checksums_enabled();

// CRC-32C on the pool's threads. It also prefaults the pages for the first call.
uint32_t compute_crc32c_in_parallel(const char* bytes, int64_t byte_count, ThreadPool& pool);

// The value that the member `own_crc` must have.
uint32_t compute_table_crc(const TensmithChecksums& checksums);

// Writes the error for a mismatch in `part`, such as "its weights".
void describe_checksum_mismatch(const char* part, Error& error);

// Verifies the code, the constants and the weights in memory. A model without checksums passes.
bool verify_loaded_model(const TensmithModel& model, ThreadPool& pool, Error& error);

}  // namespace tensmith::runtime
