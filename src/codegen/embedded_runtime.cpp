#include "codegen/embedded_runtime.h"

#define TENSMITH_INCLUDE_BYTES(name, file)                                                     \
  asm(".pushsection .rodata\n" #name "_begin: .incbin \"" TENSMITH_EMBEDDED_DIRECTORY "/" file \
      "\"\n" #name "_end:\n.popsection");                                                      \
  extern "C" [[gnu::visibility("hidden")]] const char name##_begin[], name##_end[]

TENSMITH_INCLUDE_BYTES(tensmith_x86_64, "x86_64.o");
TENSMITH_INCLUDE_BYTES(tensmith_aarch64, "aarch64.o");
TENSMITH_INCLUDE_BYTES(tensmith_c_types, "c_types.h");

namespace tensmith::codegen {

std::string_view get_embedded_runtime(const LlvmTarget& target) {
  switch (target.architecture) {
    case Architecture::kX86_64: return {&tensmith_x86_64_begin[0], &tensmith_x86_64_end[0]};
    case Architecture::kAArch64: return {&tensmith_aarch64_begin[0], &tensmith_aarch64_end[0]};
  }
  __builtin_unreachable();
}

std::string_view get_shared_c_types() {
  return {&tensmith_c_types_begin[0], &tensmith_c_types_end[0]};
}

}  // namespace tensmith::codegen
