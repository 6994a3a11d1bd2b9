// The constants and types for system.h. They are separate from its prototypes, which conflict with
// glibc's, so that tests/cpp/system_test.cpp can compare them with the real headers.
#pragma once

#include <stdint.h>

namespace tensmith::runtime::libc {

#if defined(__x86_64__)
inline constexpr long kSysFutex = 202;
#else
inline constexpr long kSysFutex = 98;
#endif
inline constexpr int kFutexWaitPrivate = 128;
inline constexpr int kFutexWakePrivate = 129;
inline constexpr int kProtReadWrite = 3;
inline constexpr int kMapPrivateAnonymous = 0x22;
inline constexpr int kMadvHugepage = 14;
inline constexpr int kOpenRdonlyCloexec = 0x80000;
inline constexpr int kClockMonotonic = 1;
inline constexpr int kSigSetmask = 2;

using Pthread = unsigned long;

struct Timespec {
  int64_t seconds;
  int64_t nanoseconds;
};

// cpu_set_t or sigset_t.
struct BitSet {
  static constexpr int kSize = 1024;
  uint64_t words[kSize / 64] = {};

  bool test(int bit) const { return (words[bit / 64] >> bit % 64 & 1U) != 0; }
  void set(int bit) { words[bit / 64] |= uint64_t{1} << bit % 64; }
};

}  // namespace tensmith::runtime::libc
