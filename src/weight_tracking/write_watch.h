// Detects writes to a range of pages without reading them.
//
// The pages are write-protected through userfaultfd in asynchronous mode (Linux 6.7): the kernel
// resolves each fault itself, in system calls too, and PAGEMAP_SCAN later reports the page as
// written. No signal handler or thread is involved, and a writer sees no difference.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensmith::weight_tracking {

class WriteWatch {
 public:
  // `begin` and `end` are page-aligned addresses. Watches may overlap.
  WriteWatch(uintptr_t begin, uintptr_t end);
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;
  ~WriteWatch();

  static size_t get_page_size();

  // Starts a new interval. Returns false if the kernel lacks or forbids the feature, or if the
  // pages belong to a file or to shared memory, which can change without a fault in this process.
  bool arm();
  // True only if `arm` succeeded and the CPU has not written or remapped a page since.
  bool is_unchanged() const;

 private:
  struct Registry;
  static Registry& get_registry();

  uintptr_t begin_;
  uintptr_t end_;
  bool is_armed_ = false;  // Guarded by the registry's mutex.
  bool is_registered_ = false;
};

}  // namespace tensmith::weight_tracking
