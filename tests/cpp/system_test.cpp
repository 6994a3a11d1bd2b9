// Compares the core's declarations with the system's headers at compile time. It includes only C
// headers, so that it also compiles for AArch64 without a C++ library.
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "runtime/core/system_types.h"

namespace tensmith::runtime::libc {

static_assert(kSysFutex == SYS_futex);
static_assert(kFutexWaitPrivate == FUTEX_WAIT_PRIVATE);
static_assert(kFutexWakePrivate == FUTEX_WAKE_PRIVATE);
static_assert(kProtReadWrite == (PROT_READ | PROT_WRITE));
static_assert(kMapPrivateAnonymous == (MAP_PRIVATE | MAP_ANONYMOUS));
static_assert(kMadvHugepage == MADV_HUGEPAGE);
static_assert(kOpenRdonlyCloexec == (O_RDONLY | O_CLOEXEC));
static_assert(kClockMonotonic == CLOCK_MONOTONIC);
static_assert(kSigSetmask == SIG_SETMASK);

template <typename Declared, typename Real>
constexpr bool kHasSameLayout =
    sizeof(Declared) == sizeof(Real) && alignof(Declared) == alignof(Real);

static_assert(kHasSameLayout<Pthread, pthread_t>);
static_assert(kHasSameLayout<BitSet, cpu_set_t> && BitSet::kSize == CPU_SETSIZE);
static_assert(kHasSameLayout<BitSet, sigset_t>);
static_assert(kHasSameLayout<Timespec, timespec>);
static_assert(offsetof(Timespec, seconds) == offsetof(timespec, tv_sec));
static_assert(offsetof(Timespec, nanoseconds) == offsetof(timespec, tv_nsec));

// The prototypes use built-in types for these.
static_assert(kHasSameLayout<long, off_t> && kHasSameLayout<long, ssize_t>);
static_assert(kHasSameLayout<int, pid_t> && kHasSameLayout<int, clockid_t>);

}  // namespace tensmith::runtime::libc
