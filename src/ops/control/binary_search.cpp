#include "ops/control/binary_search.h"

#include "ops/control/control_flow.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/shape_ops.h"

namespace tensmith::ops {
namespace {

// Halves each range [low, high), and returns the new {low, high}. An empty range is unchanged.
Values bisect_ranges(Value sequence, Value values, Value low, Value high, bool right) {
  const Value middle = apply_binary(ScalarOp::kShiftRight, low + high, 1);
  const Value index = minimum(middle, create_sizes(low.graph(), {sequence.extent(-1) - 1}, {}));
  const Value element = sequence.rank() == 1
                            ? take(sequence, index, 0)
                            : take_along_axis(sequence, index, sequence.rank() - 1);
  const Value is_in_lower_half = right ? element > values : element >= values;
  return {where(is_in_lower_half, low, minimum(middle + 1, high)),
          where(is_in_lower_half, middle, high)};
}

}  // namespace

Value find_insertion_indices(Value sequence, Value values, bool right) {
  Graph& graph = values.graph();
  const SymInt length = sequence.extent(-1);
  const Value length_value = create_sizes(graph, {length}, {});
  Values range = {zeros(graph, {ir::kInt64, values.shape()}),
                  broadcast_to(length_value, values.shape())};
  if (length.is_constant()) {
    for (int64_t span = length.value(); span > 0; span /= 2) {
      range = bisect_ranges(sequence, values, range[0], range[1], right);
    }
    return range[0];
  }
  auto bisect_step = [&](BodyBuilder& region, const SymInt& /*iteration*/, const Values& carried) {
    Values next = bisect_ranges(region.capture(sequence), region.capture(values), carried[0],
                                carried[1], right);
    next.push_back(carried[2] / 2);
    return IterationResult{.condition = next[2] > 0, .carried = next};
  };
  return create_loop(graph, std::nullopt, length_value > 0, {range[0], range[1], length_value},
                     bisect_step)[0];
}

}  // namespace tensmith::ops
