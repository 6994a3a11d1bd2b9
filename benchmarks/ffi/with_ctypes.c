#include <stdint.h>
#include <string.h>

void do_nothing(void) {}
int64_t add_ints(int64_t a, int64_t b, int64_t c) { return a + b + c; }
// ctypes passes raw pointers, so this counts non-null pointers instead of summing ranks.
int64_t sum_ranks(const void* a, const void* b, const void* c) { return !!a + !!b + !!c; }
int64_t get_length(const char* text) { return (int64_t)strlen(text); }
int64_t invoke_callback(int64_t (*f)(int64_t), int64_t x) { return f(x); }
