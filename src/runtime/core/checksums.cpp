#include "runtime/core/checksums.h"

#include "runtime/core/crc32c.h"
#include "runtime/core/system.h"

namespace tensmith::runtime {
namespace {

struct CrcJob {
  static constexpr int64_t kTaskBytes = int64_t{1} << 20U;

  const char* bytes;
  int64_t byte_count;
  mutable uint32_t crc;
};

void run_crc_tasks(const void* arguments, int64_t begin, int64_t end, void* /*scratch*/) {
  const auto& job = *static_cast<const CrcJob*>(arguments);
  const int64_t start = begin * CrcJob::kTaskBytes;
  const int64_t stop = min(end * CrcJob::kTaskBytes, job.byte_count);
  // One system call replaces many page faults. Linux before 5.14 rejects it, which is harmless.
  constexpr int kMadvPopulateRead = 22;
  constexpr uintptr_t kPageBytes = 4096;
  const int64_t page_offset = reinterpret_cast<uintptr_t>(job.bytes + start) % kPageBytes;
  libc::madvise(const_cast<char*>(job.bytes) + start - page_offset, stop - start + page_offset,
                kMadvPopulateRead);
  const uint32_t crc = compute_crc32c(job.bytes + start, stop - start);
  __atomic_fetch_xor(&job.crc, shift_crc32c(crc, job.byte_count - stop), kRelaxed);
}

}  // namespace

bool are_checksums_enabled() {
  const char* skip = libc::getenv("TENSMITH_SKIP_CHECKSUMS");
  return skip == nullptr || __builtin_strcmp(skip, "1") != 0;
}

uint32_t compute_crc32c_in_parallel(const char* bytes, int64_t byte_count, ThreadPool& pool) {
  const int64_t task_count = (byte_count + CrcJob::kTaskBytes - 1) / CrcJob::kTaskBytes;
  if (task_count <= 2) return compute_crc32c(bytes, byte_count);
  const CrcJob job{bytes, byte_count, 0};
  ThreadPool::Lease(pool).run({.kernel = run_crc_tasks, .arguments = &job, .tasks = task_count},
                              {});
  return job.crc;
}

uint32_t compute_table_crc(const TensmithChecksums& checksums) {
  return compute_crc32c(reinterpret_cast<const char*>(&checksums),
                        offsetof(TensmithChecksums, own_crc));
}

void describe_checksum_mismatch(const char* part, Error& error) {
  error.raise("OSError") << "it is corrupt: the checksum of " << part
                         << " does not match; copy or compile the model again";
}

bool verify_loaded_model(const TensmithModel& model, ThreadPool& pool, Error& error) {
  const TensmithChecksums* checksums = model.checksums;
  if (checksums == nullptr) return true;
  auto verify = [&](const char* part, bool matches) {
    if (!matches) describe_checksum_mismatch(part, error);
    return matches;
  };
  auto verify_range = [&](const char* part, const TensmithRangeChecksum& range) {
    const char* start = reinterpret_cast<const char*>(checksums) + range.offset;
    return verify(part, compute_crc32c_in_parallel(start, range.byte_count, pool) == range.crc);
  };
  return verify("its table of checksums", compute_table_crc(*checksums) == checksums->own_crc) &&
         verify_range("its code", checksums->code) &&
         verify_range("its constants", checksums->constants) &&
         verify_range("its weights", checksums->weights);
}

}  // namespace tensmith::runtime
