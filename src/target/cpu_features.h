// The CPU features that kernels may use and that the runtime detects. Disabling all others lets a
// library run on every CPU that has these. The runtime's core includes this, so it is freestanding.
#pragma once

#include "target/architecture.h"

namespace tensmith {

struct CpuFeature {
  enum Kind { kBaseline, kExtension, kInt8DotProduct, kBfloat16DotProduct, kCpuModel };
  // The CPUID register or auxiliary vector entry that reports the feature.
  enum Word { kLeaf1Ecx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Subleaf1Eax, kIsZen5, kHwcap, kWordCount };
  // XCR0 masks: an x86 extension is usable only if the OS saves its register state.
  enum RegisterState { kNone = 0, kYmm = 0x06, kZmm = 0xE6 };

  char name[12];  // As in LLVM and in TensmithVariant::cpu_features.
  Word word;
  unsigned bit;
  RegisterState register_state = kNone;
  Kind kind = kExtension;

  constexpr Architecture get_architecture() const {
    return word == kHwcap ? Architecture::kAArch64 : Architecture::kX86_64;
  }
  static const CpuFeature kTable[];
};

inline constexpr CpuFeature CpuFeature::kTable[] = {
    {"sse3", kLeaf1Ecx, 0},
    {"ssse3", kLeaf1Ecx, 9},
    {"sse4.1", kLeaf1Ecx, 19},
    {"sse4.2", kLeaf1Ecx, 20},
    {"avx", kLeaf1Ecx, 28, kYmm},
    {"avx2", kLeaf7Ebx, 5, kYmm},
    {"fma", kLeaf1Ecx, 12, kYmm},
    {"f16c", kLeaf1Ecx, 29, kYmm},
    {"bmi", kLeaf7Ebx, 3},
    {"bmi2", kLeaf7Ebx, 8},
    {"avx512f", kLeaf7Ebx, 16, kZmm},
    {"avx512vl", kLeaf7Ebx, 31, kZmm},
    {"avx512bw", kLeaf7Ebx, 30, kZmm},
    {"avx512dq", kLeaf7Ebx, 17, kZmm},
    {"avxvnni", kLeaf7Subleaf1Eax, 4, kYmm, kInt8DotProduct},
    {"avx512vnni", kLeaf7Ecx, 11, kZmm, kInt8DotProduct},
    {"avx512bf16", kLeaf7Subleaf1Eax, 5, kZmm, kBfloat16DotProduct},
    {"znver5", kIsZen5, 0, kNone, kCpuModel},  // For a variant that is tuned to that CPU.
    {"neon", kHwcap, 1, kNone, kBaseline},
    {"dotprod", kHwcap, 20, kNone, kInt8DotProduct},
};

}  // namespace tensmith
