#include "ops/nn/losses.h"

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "support/containers.h"

namespace tensmith::ops {

Value nll_loss(Value log_probabilities, Value targets, Value class_weights,
               std::optional<int64_t> ignore_index, LossReduction reduction) {
  require_rank_at_least(log_probabilities, 2, "the input");
  require_rank(targets, log_probabilities.rank() - 1, "the target");
  Graph& graph = targets.graph();
  const Shape shape =
      select_indices(log_probabilities.shape(), ir::get_complement_axes({1}, targets.rank() + 1));
  targets = broadcast_to(cast_indices(targets), shape);
  auto mask_ignored = [&](Value x) {
    return ignore_index ? where(equal(targets, create_sizes(graph, {*ignore_index}, {})), 0, x) : x;
  };
  const Value classes = mask_ignored(targets);
  const Value selected =
      squeeze(take_along_axis(log_probabilities, unsqueeze(classes, {1}), 1), {1});
  const Value weights =
      class_weights ? take(reshape(class_weights, {log_probabilities.extent(1)}), classes, 0)
                    : broadcast_to(create_scalar_like(selected, 1), shape);
  const Value losses = mask_ignored(-selected * weights);
  if (reduction == LossReduction::kNone) return losses;
  auto sum_all = [](Value x) { return reshape(sum(x, iota_vector(0, x.rank())), {}); };
  return reduction == LossReduction::kSum ? sum_all(losses)
                                          : sum_all(losses) / sum_all(mask_ignored(weights));
}

}  // namespace tensmith::ops
