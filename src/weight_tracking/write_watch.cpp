#include "weight_tracking/write_watch.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>
#include <unordered_set>

namespace tensmith::weight_tracking {
namespace {

// The ABI of Linux 6.7, which older kernel headers lack: page_region and pm_scan_arg.
struct PageRegion {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t categories = 0;
};

struct ScanArguments {
  uint64_t size = sizeof(ScanArguments);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  uint64_t vec = 0;
  uint64_t vec_len = 0;
  uint64_t max_pages = 0;
  uint64_t category_inverted = 0;
  uint64_t category_mask = 0;
  uint64_t category_anyof_mask = 0;
  uint64_t return_mask = 0;
};

constexpr auto kPagemapScan = _IOWR('f', 16, ScanArguments);
constexpr uint64_t kPmScanCheckWpAsync = 1U << 1U;
constexpr uint64_t kPageIsWritten = 1U << 1U;
constexpr uint64_t kPageIsFile = 1U << 2U;
constexpr uint64_t kPageIsPresent = 1U << 3U;
constexpr uint64_t kUffdFeatureWpUnpopulated = 1U << 13U;
constexpr uint64_t kUffdFeatureWpAsync = 1U << 15U;

// Returns the number of matching regions, at most 1, or -1 on failure.
int scan_pages(int pagemap, ScanArguments arguments, PageRegion& first_match) {
  arguments.vec = reinterpret_cast<uintptr_t>(&first_match);
  arguments.vec_len = 1;
  return ioctl(pagemap, kPagemapScan, &arguments);
}

// The scan fails if part of the range is not registered, as after munmap and mmap.
bool is_write_protected(int pagemap, uintptr_t begin, uintptr_t end) {
  PageRegion written;
  return scan_pages(pagemap,
                    {.flags = kPmScanCheckWpAsync,
                     .start = begin,
                     .end = end,
                     .max_pages = 1,
                     .category_mask = kPageIsWritten,
                     .return_mask = kPageIsWritten},
                    written) == 0;
}

bool is_private_anonymous(int pagemap, uintptr_t begin, uintptr_t end) {
  // Only a present page has a category.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (madvise(reinterpret_cast<void*>(begin), end - begin, MADV_POPULATE_READ) != 0) return false;
  PageRegion anonymous;
  const int region_count = scan_pages(pagemap,
                                      {.start = begin,
                                       .end = end,
                                       .category_inverted = kPageIsFile,
                                       .category_mask = kPageIsFile | kPageIsPresent,
                                       .return_mask = kPageIsPresent},
                                      anonymous);
  return region_count == 1 && anonymous.start == begin && anonymous.end == end;
}

}  // namespace

struct WriteWatch::Registry {
  bool open_descriptors() {
    if (userfault >= 0) return true;
    // UFFD_USER_MODE_ONLY needs no privilege, and asynchronous mode covers kernel faults anyway.
    userfault = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
    pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    uffdio_api api{.api = UFFD_API, .features = kUffdFeatureWpAsync | kUffdFeatureWpUnpopulated};
    if (userfault >= 0 && pagemap >= 0 && ioctl(userfault, UFFDIO_API, &api) == 0) return true;
    close_descriptors();
    return false;
  }

  void close_descriptors() {
    if (userfault >= 0) close(userfault);
    if (pagemap >= 0) close(pagemap);
    userfault = pagemap = -1;
  }

  // Inherited descriptors refer to the parent's address space.
  void reset_after_fork() {
    close_descriptors();
    for (WriteWatch* watch : watches) watch->is_armed_ = watch->is_registered_ = false;
    mutex.unlock();
  }

  std::mutex mutex;
  std::unordered_set<WriteWatch*> watches;
  int userfault = -1;
  int pagemap = -1;
};

WriteWatch::Registry& WriteWatch::get_registry() {
  // Never destroyed, because a watch can outlive static destructors.
  static Registry* const registry = [] {
    pthread_atfork([] { get_registry().mutex.lock(); }, [] { get_registry().mutex.unlock(); },
                   [] { get_registry().reset_after_fork(); });
    return new Registry;
  }();
  return *registry;
}

size_t WriteWatch::get_page_size() { return static_cast<size_t>(getpagesize()); }

WriteWatch::WriteWatch(uintptr_t begin, uintptr_t end) : begin_(begin), end_(end) {
  Registry& registry = get_registry();
  const std::scoped_lock lock(registry.mutex);
  registry.watches.insert(this);
}

WriteWatch::~WriteWatch() {
  Registry& registry = get_registry();
  const std::scoped_lock lock(registry.mutex);
  registry.watches.erase(this);
  // An overlapping watch then reports a change, and registers the pages again.
  uffdio_range range{.start = begin_, .len = end_ - begin_};
  if (is_registered_) ioctl(registry.userfault, UFFDIO_UNREGISTER, &range);
}

bool WriteWatch::arm() {
  Registry& registry = get_registry();
  const std::scoped_lock lock(registry.mutex);
  is_armed_ = false;
  if (!registry.open_descriptors() || !is_private_anonymous(registry.pagemap, begin_, end_)) {
    return false;
  }
  if (!is_write_protected(registry.pagemap, begin_, end_)) {
    // Protecting the pages again erases the writes that overlapping watches have not yet seen.
    for (WriteWatch* other : registry.watches) {
      if (other->begin_ < end_ && begin_ < other->end_) other->is_armed_ = false;
    }
    const uffdio_range range{.start = begin_, .len = end_ - begin_};
    uffdio_register registration{.range = range, .mode = UFFDIO_REGISTER_MODE_WP};
    uffdio_writeprotect protection{.range = range, .mode = UFFDIO_WRITEPROTECT_MODE_WP};
    if (ioctl(registry.userfault, UFFDIO_REGISTER, &registration) != 0) return false;
    is_registered_ = true;
    if (ioctl(registry.userfault, UFFDIO_WRITEPROTECT, &protection) != 0) return false;
  }
  is_armed_ = is_registered_ = true;
  return true;
}

bool WriteWatch::is_unchanged() const {
  Registry& registry = get_registry();
  const std::scoped_lock lock(registry.mutex);
  return is_armed_ && is_write_protected(registry.pagemap, begin_, end_);
}

}  // namespace tensmith::weight_tracking
