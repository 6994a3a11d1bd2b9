// The part of glibc that the core calls. It is declared here, for x86-64 and AArch64 alike, so that
// the core compiles for either without the target's system headers. Only source files include this.
#pragma once

#include <stddef.h>

#include "runtime/core/system_types.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
namespace tensmith::runtime::libc {

extern "C" {
void* mmap(void* address, size_t bytes, int protection, int flags, int descriptor, long offset);
int munmap(void* address, size_t bytes);
int madvise(void* address, size_t bytes, int advice);
void* aligned_alloc(size_t alignment, size_t bytes);
void free(void* memory);

int open(const char* path, int flags, ...);
long read(int descriptor, void* buffer, size_t bytes);
int close(int descriptor);
long long strtoll(const char* text, char** end, int base);

char* getenv(const char* name);
int getentropy(void* buffer, size_t bytes);
unsigned long getauxval(unsigned long type);
long syscall(long number, ...);
int clock_gettime(int clock, Timespec* time);
int sched_getaffinity(int process, size_t bytes, BitSet* cpus);
int sched_yield();
int sigfillset(BitSet* signals);
int pthread_sigmask(int how, const BitSet* signals, BitSet* old_mask);
int pthread_create(Pthread* thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_join(Pthread thread, void** result);
int pthread_setname_np(Pthread thread, const char* name);

// The implementation of pthread_atfork, which itself is in libc_nonshared.a.
int __register_atfork(void (*before)(), void (*in_parent)(), void (*in_child)(), void* owner);
void __cxa_finalize(void* owner);

// Weak, because it is not in libc itself before glibc 2.34.
[[gnu::weak]] void* dlsym(void* library, const char* name);
}

}  // namespace tensmith::runtime::libc
// NOLINTEND(bugprone-reserved-identifier)
