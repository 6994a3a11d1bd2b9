// Runs an op's shape inference. Arithmetic on constant sizes is folded; symbolic arithmetic is
// recorded, for the caller to replay with the compiler's or PyTorch's symbolic integers.
#pragma once

#include "runtime/custom_ops/op.h"

namespace tensmith::runtime {

constexpr bool is_symbol(TensmithSize size) { return size <= TENSMITH_LAST_SYMBOL; }
// Symbols are spaced out from the middle of their range, so that accidental integer arithmetic on
// one rarely yields another.
constexpr TensmithSize kFirstSymbol = TENSMITH_LAST_SYMBOL / 2 * 3;
constexpr int64_t kSymbolSpacing = 1'000'003;
constexpr TensmithSize encode_symbol(int64_t number) {
  return kFirstSymbol + number * kSymbolSpacing;
}
constexpr int64_t decode_symbol(TensmithSize size) {
  return (size - kFirstSymbol) / kSymbolSpacing;
}

struct InferenceResult {
  // Each step defines the next symbol after the caller's.
  struct Step {
    TensmithSizeOperation operation;
    TensmithSize a;
    TensmithSize b;
  };
  struct Condition {
    TensmithSizeRelation relation;
    TensmithSize a;
    TensmithSize b;
    std::string message;
  };
  struct Output {
    DLDataType dtype{};
    std::vector<TensmithSize> shape;
  };

  std::vector<Step> steps;
  std::vector<Condition> conditions;  // Includes positive divisors and non-negative extents.
  std::vector<Output> outputs;
};

// `inputs` are bound. Their shapes may contain the first `symbol_count` symbols.
__attribute__((visibility("default"))) InferenceResult
infer_outputs(const Op& op, const OpInputs& inputs, const AttributeValues& attributes,
              int64_t symbol_count = 0);

}  // namespace tensmith::runtime
