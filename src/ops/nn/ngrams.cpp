#include "ops/nn/ngrams.h"

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/errors.h"

namespace tensmith::ops {

Value count_ngrams(Value tokens, Value ngrams, int64_t max_skip_count) {
  if (max_skip_count < 0)
    throw_invalid_input("max_skip_count must not be negative, got {}", max_skip_count);
  const SymInt& length = tokens.extent(1);
  const SymInt& n = ngrams.extent(1);
  // [rows, ngrams, skips, starts, n]. Out-of-range indices are clamped, and masked below.
  const SymInt skips = n == 1 ? 1 : min(SymInt(max_skip_count) + 1, length);
  auto get_token_index = [](const Index& i, const SymInt& offset) {
    return i[3] + (i[2] + 1) * offset;
  };
  const Value windows = view(tokens, {tokens.extent(0), 1, skips, length, n}, [&](const Index& i) {
    return Index{i[0], min(get_token_index(i, i[4]), length - 1)};
  });
  const Value remaining = iota(tokens.graph(), {1, 1, skips, length, 1},
                               [&](const Index& i) { return length - get_token_index(i, n - 1); });
  const Value matches =
      reduce(ScalarOp::kMin, equal(windows, unsqueeze(ngrams, {1, 2})), {4}) & (remaining > 0);
  return squeeze(sum(cast(matches, ir::kInt64), {2, 3}), {2, 3, 4});
}

}  // namespace tensmith::ops
