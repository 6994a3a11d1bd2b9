#include "ops/control/sequences.h"

#include "ops/core/data_checks.h"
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

// The largest of `extents`, or 0 when there are none.
SymInt compute_max_extent(Value extents) {
  return max(read_integer(maximum(reshape(reduce(ScalarOp::kMax, extents, {0}), {}), 0)), 0);
}

PaddedStack concat_stacks(const std::vector<PaddedStack>& stacks) {
  Shape max_shape = stacks[0].padded.shape();
  std::vector<bool> is_ragged(stacks[0].get_element_rank());
  for (const PaddedStack& stack : stacks) {
    if (stack.get_element_rank() != stacks[0].get_element_rank()) {
      throw_unsupported("the tensors of a dynamic sequence must have the same rank, got {} and {}",
                        stacks[0].get_element_rank(), stack.get_element_rank());
    }
    for (int axis = 0; axis < stack.get_element_rank(); ++axis) {
      const SymInt& extent = stack.padded.extent(axis + 1);
      if (stack.ragged_extents[axis] || extent != max_shape[axis + 1]) is_ragged[axis] = true;
      max_shape[axis + 1] = max(max_shape[axis + 1], extent);
    }
  }
  const Values padded_stacks = map(stacks, [&](const PaddedStack& stack) {
    max_shape[0] = stack.padded.extent(0);
    return pad_to_shape(stack.padded, max_shape);
  });
  PaddedStack joined = PaddedStack::from_dense(concat(padded_stacks, 0));
  for (int axis = 0; axis < joined.get_element_rank(); ++axis) {
    if (!is_ragged[axis]) continue;
    joined.ragged_extents[axis] =
        concat(map(stacks, [&](const PaddedStack& stack) { return stack.get_extents(axis); }), 0);
  }
  return joined;
}

// For each index of the concatenation of segments of `extents`, its segment and offset.
std::pair<Value, Value> compute_segment_offsets(Value extents) {
  Graph& graph = extents.graph();
  const SymInt total = max(read_integer(reshape(sum(extents, {0}), {})), 0);
  const Value ends = inclusive_scan(ScalarOp::kAdd, extents, 0);
  const Value end_counts =
      put_along_axis(zeros(graph, {ir::kInt64, {total + 1}}), ends,
                     broadcast_to(create_scalar_like(ends, 1), ends.shape()), 0, ScalarOp::kAdd);
  const Value segment = inclusive_scan(ScalarOp::kAdd, narrow(end_counts, 0, 0, total), 0);
  return {segment, iota_along_axis(graph, {total}, 0) - take(ends - extents, segment, 0)};
}

Value concat_stack(const PaddedStack& stack, int axis, bool is_new_axis) {
  Value x = stack.padded;
  for (int other = 0; other < stack.get_element_rank(); ++other) {
    if (!stack.ragged_extents[other] || (other == axis && !is_new_axis)) continue;
    const SymInt common = compute_max_extent(stack.ragged_extents[other]);
    require_in_range(
        stack.ragged_extents[other], common, common,
        fmt::format("the tensors of the sequence must have the same extent on axis {}", other));
    x = narrow(x, other + 1, 0, common);
  }
  x = move_axis(x, 0, axis);
  if (is_new_axis) return x;
  const SymInt width = x.extent(axis + 1);
  x = reshape(x, concatenate(subrange(x.shape(), 0, axis), Shape{x.extent(axis) * width},
                             subrange(x.shape(), axis + 2)));
  if (!stack.ragged_extents[axis]) return x;
  const auto [segment, offset] = compute_segment_offsets(stack.ragged_extents[axis]);
  return take(x, segment * create_sizes(x.graph(), {width}, {}) + offset, axis);
}

}  // namespace

Value PaddedStack::get_extents(int axis) const {
  if (ragged_extents[axis]) return ragged_extents[axis];
  return broadcast_to(create_sizes(padded.graph(), {padded.extent(axis + 1)}, {}),
                      {padded.extent(0)});
}

Sequence::Sequence(Graph& graph, DType dtype, Values tensors)
    : graph_(&graph), dtype_(dtype), content_(std::move(tensors)) {
  for (const Value tensor : *as_list()) {
    if (tensor.dtype() != dtype) {
      throw_invalid_input("the sequence elements must have the dtype {}, got {}", to_string(dtype),
                          to_string(tensor.type()));
    }
  }
}

Sequence::Sequence(PaddedStack stack)
    : graph_(&stack.padded.graph()), dtype_(stack.padded.dtype()), content_(std::move(stack)) {}

Sequence Sequence::from_uniform_split(Value x, int axis, const SymInt& extent) {
  Graph& graph = x.graph();
  require_nonnegative(graph, extent - 1,
                      "the split size must be positive, got " + to_string(extent));
  const SymInt width = max(extent, 1);
  const SymInt total = x.extent(axis);
  const SymInt count = floor_div(total + width - 1, width);
  constexpr int64_t kMaxListLength = 1024;
  if (count.is_constant() && count.value() <= kMaxListLength && count * width != total) {
    Shape extents(count.value(), width);
    extents.back() = total - (count - 1) * width;
    return {graph, x.dtype(), split(x, axis, extents)};
  }
  Shape shape = x.shape();
  shape[axis] = count * width;
  const Value padded_input = pad_to_shape(x, shape);
  shape[axis] = width;
  shape.insert(shape.begin() + axis, count);
  PaddedStack stack = PaddedStack::from_dense(move_axis(reshape(padded_input, shape), axis, 0));
  if (count * width != total) {
    stack.ragged_extents[axis] =
        iota(graph, {count}, [&](const Index& i) { return min(width, total - i[0] * width); });
  }
  return Sequence(std::move(stack));
}

Sequence Sequence::from_split(Value x, int axis, Value extents) {
  Graph& graph = x.graph();
  const SymInt total = x.extent(axis);
  const std::string message =
      fmt::format("the split sizes must be nonnegative and sum to the extent of axis {} of {}",
                  axis, to_string(x.type()));
  if (const auto common = get_splat_value(graph, extents.id());
      common && common->to_integer() > 0) {
    require_equal(graph, extents.extent(0) * common->to_integer(), total, message);
    return from_uniform_split(x, axis, common->to_integer());
  }
  extents = cast(extents, ir::kInt64);
  require_in_range(extents, 0, total, message);
  require_equal(graph, read_integer(reshape(sum(extents, {0}), {})), total, message);
  const Value starts = inclusive_scan(ScalarOp::kAdd, extents, 0) - extents;
  const Value source_indices =
      unsqueeze(starts, {1}) + iota_along_axis(graph, {compute_max_extent(extents)}, 0);
  PaddedStack stack = PaddedStack::from_dense(move_axis(
      take(x, minimum(source_indices, create_sizes(graph, {total - 1}, {})), axis), axis, 0));
  stack.ragged_extents[axis] = extents;
  return Sequence(std::move(stack));
}

SymInt Sequence::get_length() const {
  return as_list() != nullptr ? std::ssize(*as_list()) : to_stack().padded.extent(0);
}

PaddedStack Sequence::to_stack(const Shape& empty_shape) const {
  if (as_list() == nullptr) return std::get<PaddedStack>(content_);
  if (as_list()->empty())
    return PaddedStack::from_dense(zeros(*graph_, {dtype_, concatenate(Shape{0}, empty_shape)}));
  return concat_stacks(
      map(*as_list(), [](Value x) { return PaddedStack::from_dense(unsqueeze(x, {0})); }));
}

SymInt Sequence::normalize_index(const SymInt& index, const SymInt& limit) const {
  const std::string message = fmt::format("index {} is out of range for a sequence of length {}",
                                          to_string(index), to_string(get_length()));
  require_nonnegative(*graph_, index + get_length(), message);
  require_nonnegative(*graph_, limit - index, message);
  return max(index + get_length() * clamp(-index, 0, 1), 0);
}

Value Sequence::get_element(const SymInt& index) const {
  const SymInt position = normalize_index(index, get_length() - 1);
  if (get_length() == 0) throw_invalid_input("cannot index an empty sequence");
  if (as_list() != nullptr && position.is_constant()) return (*as_list())[position.value()];
  const PaddedStack stacked = to_stack();
  Shape shape = subrange(stacked.padded.shape(), 1);
  for (int axis = 0; axis < stacked.get_element_rank(); ++axis) {
    if (!stacked.ragged_extents[axis]) continue;
    shape[axis] = max(read_integer(select_index(stacked.ragged_extents[axis], 0, position)), 0);
  }
  return view(stacked.padded, shape,
              [&](const Index& i) { return concatenate(Index{position}, i); });
}

Sequence Sequence::get_subsequence(const SymInt& begin, const SymInt& end) const {
  if (begin == end) return {*graph_, dtype_, {}};
  if (as_list() != nullptr && begin.is_constant() && end.is_constant()) {
    return {*graph_, dtype_, subrange(*as_list(), begin.value(), end.value())};
  }
  return Sequence(to_stack()).map_tensors(*graph_, [&](Value x) {
    return narrow(x, 0, begin, max(end - begin, 0));
  });
}

Sequence Sequence::insert(const SymInt& index, Value tensor) const {
  const SymInt position = index == get_length() ? index : normalize_index(index, get_length());
  Sequence inserted(*graph_, dtype_, {tensor});
  if (get_length() == 0) return inserted;
  return get_subsequence(0, position)
      .append_sequence(inserted)
      .append_sequence(get_subsequence(position, get_length()));
}

Sequence Sequence::erase(const SymInt& index) const {
  const SymInt position = normalize_index(index, get_length() - 1);
  return get_subsequence(0, position).append_sequence(get_subsequence(position + 1, get_length()));
}

Sequence Sequence::append_sequence(const Sequence& other) const {
  if (other.dtype_ != dtype_) {
    throw_invalid_input("the sequence elements must have the dtype {}, got {}", to_string(dtype_),
                        to_string(other.dtype_));
  }
  if (get_length() == 0) return other;
  if (other.get_length() == 0) return *this;
  if (as_list() != nullptr && other.as_list() != nullptr) {
    return {*graph_, dtype_, concatenate(*as_list(), *other.as_list())};
  }
  return Sequence(concat_stacks({to_stack(), other.to_stack()}));
}

Value Sequence::concat(int64_t axis, bool is_new_axis) const {
  require_nonnegative(*graph_, get_length() - 1, "cannot concatenate an empty sequence");
  const int rank = as_list() != nullptr ? as_list()->front().rank() : to_stack().get_element_rank();
  const int normalized_axis = normalize_axis(axis, is_new_axis ? rank + 1 : rank);
  if (as_list() == nullptr) return concat_stack(to_stack(), normalized_axis, is_new_axis);
  if (!is_new_axis) return ops::concat(*as_list(), normalized_axis);
  const Values slices = map(*as_list(), [&](Value x) {
    return unsqueeze(x, {normalize_axis(normalized_axis, x.rank() + 1)});
  });
  return ops::concat(slices, normalized_axis);
}

Sequence Sequence::map_tensors(Graph& target_graph,
                               const std::function<Value(Value)>& function) const {
  if (as_list() != nullptr) return {target_graph, dtype_, map(*as_list(), function)};
  const PaddedStack stacked = to_stack();
  return Sequence({function(stacked.padded),
                   map(stacked.ragged_extents, [&](Value x) { return x ? function(x) : x; })});
}

}  // namespace tensmith::ops
