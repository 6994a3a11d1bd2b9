#include <tensmith/ffi.h>

namespace {

void do_nothing() {}
int64_t add_ints(int64_t a, int64_t b, int64_t c) { return a + b + c; }
int64_t sum_ranks(const DLTensor* a, const DLTensor* b, const DLTensor* c) {
  return a->ndim + b->ndim + c->ndim;
}
int64_t get_length(std::string_view text) { return static_cast<int64_t>(text.size()); }
int64_t invoke_callback(const tensmith::ffi::Function& f, int64_t x) { return f(x).as<int64_t>(); }

}  // namespace

TENSMITH_EXPORT(do_nothing, do_nothing, {.brief = BRIEF});
TENSMITH_EXPORT(add_ints, add_ints, {.brief = BRIEF});
TENSMITH_EXPORT(sum_ranks, sum_ranks, {.brief = BRIEF});
TENSMITH_EXPORT(get_length, get_length, {.brief = BRIEF});
TENSMITH_EXPORT(invoke_callback, invoke_callback, {.brief = BRIEF});
