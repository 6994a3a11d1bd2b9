// Loads a library and calls its `gcd` from plain C.
//
//   flags="-I$(tensmith config --include-dir) $(tensmith config --ldflags)"
//   cc -shared -fPIC library.c -o library.so $flags
//   cc host.c -o host $flags
//   ./host library.so 12 18
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensmith/ffi/c_api.h>

static int report_error(void) {
  TensmithErrorObject* error = (TensmithErrorObject*)tensmith_ffi_take_error();
  fprintf(stderr, "%s: %s\n", error->kind.data, error->message.data);
  tensmith_ffi_release(&error->header);
  return EXIT_FAILURE;
}

static int print_gcd(const TensmithModule* module, int64_t a, int64_t b) {
  const TensmithValue name = {.type = kTensmithStringView, .extra = 3, .text = "gcd"};
  const TensmithValue* gcd = tensmith_ffi_map_find(module->exports, &name);
  if (gcd == NULL || gcd->type != kTensmithFunction) {
    return tensmith_ffi_raise("AttributeError", "the library exports no function gcd");
  }
  const TensmithValue arguments[] = {{.type = kTensmithInt, .integer = a},
                                     {.type = kTensmithInt, .integer = b}};
  TensmithValue result = {.type = kTensmithNone};
  if (tensmith_ffi_call(gcd->object, arguments, 2, &result) != 0) return -1;
  printf("%" PRId64 "\n", result.integer);
  tensmith_ffi_release_value(&result);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s LIBRARY A B\n", argv[0]);
    return EXIT_FAILURE;
  }
  TensmithObject* module = tensmith_ffi_module_load(argv[1]);
  if (module == NULL) return report_error();
  const int status =
      print_gcd((TensmithModule*)module, strtoll(argv[2], NULL, 10), strtoll(argv[3], NULL, 10));
  tensmith_ffi_release(module);
  return status == 0 ? EXIT_SUCCESS : report_error();
}
