// A packed function in plain C. host.c shows how to build and call it.
#include <tensmith/ffi/c_api.h>

static int compute_gcd(void* context, const TensmithValue* arguments, int32_t count,
                       TensmithValue* result) {
  (void)context;
  if (count != 2 || arguments[0].type != kTensmithInt || arguments[1].type != kTensmithInt) {
    return tensmith_ffi_raise("TypeError", "gcd takes two ints");
  }
  int64_t a = arguments[0].integer;
  int64_t b = arguments[1].integer;
  if (a < 0 || b < 0) return tensmith_ffi_raise("ValueError", "gcd takes no negative numbers");
  while (b != 0) {
    const int64_t remainder = a % b;
    a = b;
    b = remainder;
  }
  *result = (TensmithValue){.type = kTensmithInt, .integer = a};
  return 0;
}

TENSMITH_EXPORT_PACKED(gcd, compute_gcd, "(int, int) -> int", kTensmithBrief)
