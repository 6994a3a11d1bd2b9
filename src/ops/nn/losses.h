// Loss functions.
#pragma once

#include <optional>

#include "ops/core/builder_utils.h"

namespace tensmith::ops {

enum class LossReduction { kNone, kSum, kMean };

// `log_probabilities` is [n, classes, rest...] and `targets` is [n, rest...]. `class_weights` may
// be empty. The mean divides by the sum of the weights of the targets that are not `ignore_index`.
Value nll_loss(Value log_probabilities, Value targets, Value class_weights,
               std::optional<int64_t> ignore_index, LossReduction reduction);

}  // namespace tensmith::ops
