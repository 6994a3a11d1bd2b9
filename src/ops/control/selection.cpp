#include "ops/control/selection.h"

#include "ops/control/control_flow.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/scatter.h"
#include "ops/core/shape_ops.h"
#include "ops/core/sorting.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// The order that sorts the rows of a matrix: one stable sort for each column, from the last.
Value argsort_rows(Value rows) {
  const SymInt count = rows.extent(0);
  const SymInt columns = rows.extent(1);
  if (columns == 1) return argsort_ascending(squeeze(rows, {1}));
  auto sort_by_column = [&](BodyBuilder& builder, const SymInt& iteration, const Values& order) {
    const Value column = squeeze(narrow(builder.capture(rows), 1, columns - 1 - iteration, 1), {1});
    return IterationResult{
        .carried = {take(order[0], argsort_ascending(take(column, order[0], 0)), 0)}};
  };
  return create_loop(rows.graph(), columns, {}, {iota_along_axis(rows.graph(), {count}, 0)},
                     sort_by_column)[0];
}

// Whether each row differs from the previous one. True for row 0.
Value mark_run_starts(Value rows, bool equal_nan) {
  const Value previous =
      view(rows, rows.shape(), [](const Index& i) { return Index{max(i[0] - 1, 0), i[1]}; });
  Value differs = ~equal(rows, previous);
  if (equal_nan && rows.dtype().is_float()) differs = differs & ~(is_nan(rows) & is_nan(previous));
  return squeeze(reduce(ScalarOp::kMax, differs, {1}), {1}) |
         equal(iota_along_axis(rows.graph(), {rows.extent(0)}, 0), 0);
}

}  // namespace

Value find_true_indices(Value mask) {
  require_rank(mask, 1, "the condition");
  if (!mask.dtype().is_bool())
    throw_invalid_input("the condition must be bool, got {}", to_string(mask.type()));
  Graph& graph = mask.graph();
  const Value ones = cast(mask, ir::kInt64);
  const SymInt count = require_size(graph, read_integer(sum(ones, {0})),
                                    "the count of true elements must not be negative");
  // Indices where `mask` is false are scattered to slot 0, which is dropped.
  const Value slots = inclusive_scan(ScalarOp::kAdd, ones, 0) * ones;
  const Value packed = put_along_axis(broadcast_to(create_scalar_like(ones, 0), {count + 1}), slots,
                                      iota_along_axis(graph, mask.shape(), 0), 0, ScalarOp::kCopy);
  return narrow(packed, 0, 1, count);
}

Value nonzero(Value x) {
  const Value mask = x.dtype().is_bool() ? x : ~equal(x, 0);
  const Value flat =
      unsqueeze(find_true_indices(reshape(mask, {get_element_count(x.shape())})), {0});
  if (x.rank() == 0) return narrow(flat, 0, 0, 0);
  Values coordinates(x.rank());
  Value quotient = flat;
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Value extent = create_sizes(x.graph(), {x.extent(axis)}, {});
    coordinates[axis] = apply_binary(ScalarOp::kRem, quotient, extent);
    quotient = quotient / extent;
  }
  coordinates[0] = quotient;
  return concat(coordinates, 0);
}

Value compress(Value x, Value mask, int axis) { return take(x, find_true_indices(mask), axis); }

TopKResult top_k(Value x, const SymInt& count, int axis, bool descending) {
  const Value order = argsort(x, axis, descending, count);
  return {take_along_axis(x, order, axis), order};
}

UniqueResult unique(Value x, int axis, bool sorted, bool equal_nan) {
  const Value rows = flatten_to_matrix(move_axis(x, axis, 0), 1);
  const Value order = argsort_rows(rows);
  const Value is_start = mark_run_starts(take(rows, order, 0), equal_nan);
  const Value starts = find_true_indices(is_start);
  const Value ends = narrow(concat({starts, create_sizes(x.graph(), {rows.extent(0)}, {1})}, 0), 0,
                            1, starts.extent(0));
  const Value run = inclusive_scan(ScalarOp::kAdd, cast(is_start, ir::kInt64), 0) - 1;

  Value first_indices = take(order, starts, 0);
  Value inverse = take(run, invert_permutation(order), 0);
  Value counts = ends - starts;
  if (!sorted) {
    const Value by_occurrence = argsort_ascending(first_indices);
    first_indices = take(first_indices, by_occurrence, 0);
    inverse = take(invert_permutation(by_occurrence), inverse, 0);
    counts = take(counts, by_occurrence, 0);
  }
  return {take(x, first_indices, axis), first_indices, inverse, counts};
}

}  // namespace tensmith::ops
