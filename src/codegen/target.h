// The CPU that code is generated for. Like codegen.h, this header exposes no LLVM types.
#pragma once

#include <string>
#include <vector>

#include "target/cpu_features.h"

namespace tensmith::codegen {

struct LlvmTarget {
  Architecture architecture;
  std::string cpu;  // Affects only tuning, not the required features.
  // The instruction sets that the code may use, and that the runtime checks for on loading.
  std::vector<std::string> features;
  // Other CPUs would run the code slowly, so they fall back to a later variant.
  bool requires_exact_cpu = false;

  std::string get_triple() const;
  bool has_feature(std::string_view feature) const;
  bool has_feature(CpuFeature::Kind kind) const;
  // Lets code without dot-product instructions run on more CPUs.
  void remove_dot_product_features();
  bool operator==(const LlvmTarget&) const = default;
};

LlvmTarget get_host_target();

// Empty arguments select the host architecture and its baseline CPU. `attributes` is a list such as
// "+avx2,-fma". Throws InvalidInput for names that LLVM does not recognize.
LlvmTarget resolve_target(const std::string& triple, const std::string& cpu,
                          const std::string& attributes);

}  // namespace tensmith::codegen
