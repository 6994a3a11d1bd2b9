// Counts of n-grams in sequences of tokens.
#pragma once

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

// Counts each of `ngrams` [count, n] in each row of `tokens` [rows, length], for every uniform skip
// distance up to `max_skip_count`. Returns int64 [rows, count].
Value count_ngrams(Value tokens, Value ngrams, int64_t max_skip_count);

}  // namespace tensmith::ops
