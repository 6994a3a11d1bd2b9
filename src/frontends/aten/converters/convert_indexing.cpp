// ATen's operators that read or write at indices held in tensors.
#include "frontends/aten/converter.h"
#include "ops/control/binary_search.h"
#include "ops/control/selection.h"
#include "ops/core/indexing.h"
#include "ops/core/reductions.h"
#include "ops/core/scatter.h"
#include "ops/core/sorting.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;

bool is_mask(Value index) { return index.dtype().is_bool() || index.dtype() == ir::kUInt8; }

// NumPy's advanced indexing, x[:, i, j]: the indexed axes, and the result axis at which the
// broadcast shape of the indices is inserted.
class AdvancedIndex {
 public:
  AdvancedIndex(Value x, const Values& index_tensors) : x_(x) {
    int axis = 0;
    for (const Value index : index_tensors) {
      if (!index) {
        ++axis;
      } else if (!is_mask(index)) {
        add_index(axis++, cast_indices(index));
      } else {
        const Value mask_indices = nonzero(index);
        for (int k = 0; k < index.rank(); ++k) {
          add_index(axis, select_index(mask_indices, 0, k));
          require_equal(x.graph(), index.extent(k), x.extent(axis++),
                        fmt::format("the mask {} must match the indexed axes of {}",
                                    to_string(index.type()), to_string(x.type())));
        }
      }
    }
    if (axes_.empty()) throw_invalid_input("indices must contain at least one tensor");
    other_axes_ = ir::get_complement_axes(axes_, x.rank());
    // If the indexed axes are not adjacent, the index shape comes first.
    insert_axis_ = axes_.back() - axes_.front() + 1 == std::ssize(axes_) ? axes_.front() : 0;
  }

  Value gather_elements() const {
    const Shape shape = get_result_shape();
    const size_t after = insert_axis_ + index_shape_.size();
    Values operands = {x_};
    for (const Value index : indices_) {
      operands.push_back(view(broadcast_to(index, index_shape_), shape,
                              [&](const Index& i) { return subrange(i, insert_axis_, after); }));
    }
    const auto source = ir::IndexMap::from_function(shape, [&](const Index& i) {
      return insert_at_axes(concatenate(subrange(i, 0, insert_axis_), subrange(i, after)), axes_,
                            Index(axes_.size()));
    });
    return x_.graph().add(ir::Gather{source, axes_}, operands, {x_.dtype(), shape});
  }

  Value scatter_updates(Value updates, ScalarOp op) const {
    const Shape shape = get_result_shape();
    const int rank = static_cast<int>(shape.size());
    updates = broadcast_to(squeeze(updates, iota_vector(0, updates.rank() - rank)), shape);
    const Axes index_axes =
        iota_vector(insert_axis_, insert_axis_ + static_cast<int>(index_shape_.size()));
    const int last = static_cast<int>(index_shape_.size());
    const Value coordinates = concat(
        map(indices_, [&](Value i) { return unsqueeze(broadcast_to(i, index_shape_), {last}); }),
        last);
    const Axes order = concatenate(axes_, other_axes_);
    Axes inverse_order(order.size());
    for (int axis = 0; axis < x_.rank(); ++axis) inverse_order[order[axis]] = axis;
    const Value transposed_updates =
        transpose(updates, concatenate(index_axes, ir::get_complement_axes(index_axes, rank)));
    return transpose(scatter_nd(transpose(x_, order), coordinates, transposed_updates, op),
                     inverse_order);
  }

 private:
  void add_index(int axis, Value index) {
    if (axis >= x_.rank()) throw_invalid_input("too many indices for {}", to_string(x_.type()));
    axes_.push_back(axis);
    indices_.push_back(index);
    index_shape_ = broadcast_shapes(x_.graph(), index_shape_, index.shape());
  }

  Shape get_result_shape() const {
    const Shape kept = select_indices(x_.shape(), other_axes_);
    return concatenate(subrange(kept, 0, insert_axis_), index_shape_, subrange(kept, insert_axis_));
  }

  Value x_;
  Axes axes_;
  Axes other_axes_;
  Values indices_;
  Shape index_shape_;
  int insert_axis_ = 0;
};

// Copying needs no arithmetic, so its operands stay in the result's type.
Value get_scatter_operand(Context node, NodeContext::Name name, ScalarOp op) {
  return op == kCopy ? node.get_tensor(name, node.get_promoted_dtype())
                     : node.get_promoted_operand(name);
}

Value convert_index_put(Context node) {
  const bool accumulate = node.get_bool("accumulate");
  const ScalarOp op = accumulate ? kAdd : kCopy;
  const Value x = get_scatter_operand(node, "self", op);
  const Value updates = get_scatter_operand(node, "values", op);
  const Values indices = node.get_tensors("indices");
  // x[mask] = scalar is a select, without nonzero.
  const auto is_present = [](Value index) { return static_cast<bool>(index); };
  if (std::ranges::count_if(indices, is_present) == 1 && get_element_count(updates.shape()) == 1) {
    const auto mask = std::ranges::find_if(indices, is_present);
    const int end = static_cast<int>(mask - indices.begin()) + mask->rank();
    if (is_mask(*mask) && end <= x.rank()) {
      const Value selected = unsqueeze(cast(*mask, ir::kBool),
                                       iota_vector(mask->rank(), mask->rank() + x.rank() - end));
      const Value number = reshape(updates, {});
      return where(broadcast_to(selected, x.shape()), accumulate ? x + number : number, x);
    }
  }
  return AdvancedIndex(x, indices).scatter_updates(updates, op);
}

// For operators that reject negative indices: moves them out of range, so that they do not wrap.
Value invalidate_negative_indices(Value indices) {
  indices = cast_indices(indices);
  return where(indices < 0, indices - 0x1p62, indices);
}

// The index of index_reduce is a vector along the axis; that of scatter has the rank of its source.
Value get_scatter_indices(Context node) {
  const Value indices = atleast_1d(node.get_tensor("index"));
  if (!node.has_argument("source")) return indices;
  const Value source = atleast_1d(node.get_tensor("source"));
  return broadcast_to(align_to_axis(indices, node.get_axis(), source.rank()), source.shape());
}

Value scatter_along_dim(Context node, Value data, ScalarOp op, Value updates) {
  const Value indices = get_scatter_indices(node);
  if (get_element_count(indices.shape()) == 0) return data;
  if (updates.rank() == 0) updates = broadcast_to(updates, indices.shape());
  if (updates.rank() != indices.rank())
    throw_invalid_input("src and index must have the same rank, got {} and {}", updates.rank(),
                        indices.rank());
  // The source may be larger than the index.
  for (int axis = 0; axis < indices.rank(); ++axis) {
    require_nonnegative(node.graph(), updates.extent(axis) - indices.extent(axis),
                        fmt::format("index {} must not be larger than src on axis {}",
                                    to_string(indices.type()), axis));
    updates = narrow(updates, axis, 0, indices.extent(axis));
  }
  return put_along_axis(data, invalidate_negative_indices(indices), updates, node.get_axis(), op);
}

Value convert_scatter(Context node, ScalarOp op) {
  return scatter_along_dim(
      node, atleast_1d(get_scatter_operand(node, "self", op)), op,
      get_scatter_operand(node, node.has_argument("src") ? "src" : "value", op));
}

Value convert_scatter_reduce(Context node) {
  const std::string& name = node.get_string("reduce");
  const ScalarOp op = name == "prod" ? kMul : name == "amax" ? kMax : name == "amin" ? kMin : kAdd;
  Value x = atleast_1d(node.get_promoted_operand());
  const Value one = create_scalar_like(x, 1);
  Value count = broadcast_to(one, x.shape());
  if (!node.get_bool("include_self")) {
    x = scatter_along_dim(node, x, kCopy,
                          create_scalar(node.graph(), get_reduction_identity(op, x.dtype())));
    count = scatter_along_dim(node, count, kCopy, create_scalar_like(x, 0));
  }
  const Value total = scatter_along_dim(
      node, x, op, node.get_promoted_operand(node.has_argument("src") ? "src" : "source"));
  if (name != "mean") return total;
  count = scatter_along_dim(node, count, kAdd, one);
  return x.dtype().is_float() ? total / count : (total - modulo(total, count)) / count;
}

Value convert_masked_scatter(Context node) {
  const Shape shape =
      broadcast_shapes(node.graph(), node.get_tensor().shape(), node.get_tensor("mask").shape());
  const Value mask = ravel(broadcast_to(node.get_tensor("mask", ir::kBool), shape));
  const Value x = ravel(broadcast_to(node.get_tensor(), shape));
  // Unmasked elements read a padding element, so an empty source is valid too.
  const Value source = pad(ravel(node.get_tensor("source")), {1}, {0}, create_scalar_like(x, 0));
  const Value ranks = where(mask, inclusive_scan(kAdd, cast(mask, ir::kInt64), 0), 0);
  return reshape(where(mask, take(source, ranks, 0), x), shape);
}

// The sum of the `weights` at each of `bin_count` indices.
Value sum_into_bins(Value indices, Value weights, const SymInt& bin_count) {
  return put_along_axis(zeros(indices.graph(), {weights.dtype(), {bin_count}}),
                        invalidate_negative_indices(indices),
                        broadcast_to(weights, indices.shape()), 0, kAdd);
}

Value convert_bincount(Context node) {
  const Value indices = cast_indices(node.get_tensor());
  const SymInt used_count = read_integer(maximum(reduce(kMax, indices, {0}), -1) + 1);
  return sum_into_bins(
      indices,
      node.has_argument("weights") ? node.get_operand("weights") : create_scalar_like(indices, 1),
      require_size(node.graph(), max(used_count, node.get_size("minlength")),
                   "minlength must not be negative"));
}

// Elements outside [min, max] go to one more bin, which is dropped.
Value convert_histc(Context node) {
  if (!node.get_compute_dtype().is_float() || node.get_float("min") >= node.get_float("max")) {
    throw_unsupported("histc requires a floating-point input and min < max, got {} and [{}, {}]",
                      to_string(node.get_promoted_dtype()), node.get_float("min"),
                      node.get_float("max"));
  }
  Graph& graph = node.graph();
  const Value x = ravel(node.get_promoted_operand());
  const Value low = node.get_promoted_operand("min");
  const Value high = node.get_promoted_operand("max");
  const SymInt bin_count = node.get_shape("bins")[0];
  const Value end = create_sizes(graph, {bin_count}, {});
  auto round_step = [&](Value y) {
    return promote_to_compute_type(cast(y, node.get_promoted_dtype()));
  };
  const Value scaled = round_step(round_step(x - low) * round_step(cast(end, x.dtype())));
  const Value bin = cast(round_step(scaled / round_step(high - low)), ir::kInt64);
  const Value indices = where((x >= low) & (x <= high), minimum(bin, end - 1), end);
  return narrow(sum_into_bins(indices, create_scalar_like(indices, 1), bin_count + 1), 0, 0,
                bin_count);
}

// For each index below `count`, the number of `bounds` that are <= it.
Value compute_segment_ids(Value bounds, const SymInt& count) {
  const Value histogram = sum_into_bins(bounds, create_scalar_like(bounds, 1), count + 1);
  return narrow(inclusive_scan(kAdd, histogram, 0), 0, 0, count);
}

// Repeats each index i repeats[i] times.
Value convert_repeat_interleave(Context node) {
  const Value repeats = cast_indices(node.get_tensor("repeats"));
  const SymInt total = read_integer(sum(repeats, {0}));
  require_size(node.graph(), read_integer(minimum(reduce(kMin, repeats, {0}), 0)),
               "repeats must not be negative");
  return compute_segment_ids(
      inclusive_scan(kAdd, repeats, 0),
      require_size(node.graph(), total, "the sum of repeats overflows int64"));
}

// `sequence_name` is the argument that holds the sorted sequence.
Value convert_searchsorted(Context node, NodeContext::Name sequence_name) {
  Value sequence = node.get_promoted_operand(sequence_name);
  require_rank_at_least(sequence, 1, sequence_name);
  if (node.has_argument("sorter")) {
    sequence = take_along_axis(sequence, invalidate_negative_indices(node.get_tensor("sorter")),
                               sequence.rank() - 1);
  }
  const bool right =
      node.get_bool("right") || (node.has_argument("side") && node.get_string("side") == "right");
  return find_insertion_indices(sequence, node.get_promoted_operand(), right);
}

// Each index belongs to the last bag that starts at or before it.
Value convert_embedding_bag(Context node) {
  constexpr int64_t kMeanMode = 1;
  constexpr int64_t kMaxMode = 2;
  Graph& graph = node.graph();
  const Value indices = cast_indices(node.get_tensor("indices"));
  const Value offsets = cast_indices(node.get_tensor("offsets"));
  const SymInt count = indices.extent(0);
  const SymInt starts = offsets.extent(0);
  const SymInt bags = require_size(graph, starts - (node.get_bool("include_last_offset") ? 1 : 0),
                                   "offsets must not be empty with include_last_offset");
  const Value bag_indices = compute_segment_ids(offsets, count) - 1;
  // Padding goes to one more bag, which is dropped.
  const Value is_padding = equal(indices, node.get_tensor("padding_idx", ir::kInt64));
  const Value bag = unsqueeze(where(is_padding, create_sizes(graph, {bags}, {}), bag_indices), {1});
  Value rows = take(node.get_operand("weight"), invalidate_negative_indices(indices), 0);
  if (node.has_argument("per_sample_weights"))
    rows = rows * unsqueeze(node.get_operand("per_sample_weights"), {1});
  auto reduce_bags = [&](Value values, ScalarOp op) {
    const Value empty =
        broadcast_to(create_scalar(graph, get_reduction_identity(op, values.dtype())),
                     {bags + 1, values.extent(1)});
    return narrow(scatter_nd(empty, bag, values, op), 0, 0, bags);
  };
  const int64_t mode = node.get_int("mode");
  const Value bag_sizes = reduce_bags(broadcast_to(create_scalar_like(rows, 1), {count, 1}), kAdd);
  if (mode == kMaxMode) return where(bag_sizes > 0, reduce_bags(rows, kMax), 0);
  return mode == kMeanMode ? reduce_bags(rows, kAdd) / maximum(bag_sizes, 1)
                           : reduce_bags(rows, kAdd);
}

}  // namespace

void add_indexing_converters(ConverterTable& table) {
  table.add_converter("_embedding_bag _embedding_bag_forward_only", convert_embedding_bag);
  table.add_converter("bincount", convert_bincount);
  table.add_converter("embedding", [](Context n) {
    return take(n.get_tensor("weight"), invalidate_negative_indices(n.get_tensor("indices")), 0);
  });
  table.add_converter("gather", [](Context n) {
    const Shape shape = n.get_tensor("index").shape();
    if (get_element_count(shape) == 0) return zeros(n.graph(), {n.get_tensor().dtype(), shape});
    return take_along_axis(atleast_1d(n.get_tensor()),
                           invalidate_negative_indices(atleast_1d(n.get_tensor("index"))),
                           n.get_axis());
  });
  table.add_converter("histc", convert_histc);
  table.add_converter("index.Tensor _unsafe_index.Tensor", [](Context n) {
    return AdvancedIndex(n.get_tensor(), n.get_tensors("indices")).gather_elements();
  });
  table.add_converter("index_put _unsafe_index_put", convert_index_put);
  table.add_converter("index_select", [](Context n) {
    return take(atleast_1d(n.get_tensor()),
                invalidate_negative_indices(atleast_1d(n.get_tensor("index"))), n.get_axis());
  });
  table.add_converter("masked_scatter", convert_masked_scatter);
  table.add_converter("masked_select", [](Context n) {
    const Shape shape =
        broadcast_shapes(n.graph(), n.get_tensor().shape(), n.get_tensor("mask").shape());
    auto broadcast_operand = [&](Value x) { return atleast_1d(broadcast_to(x, shape)); };
    return AdvancedIndex(broadcast_operand(n.get_tensor()),
                         {broadcast_operand(n.get_tensor("mask"))})
        .gather_elements();
  });
  table.add_converter("nonzero", [](Context n) {
    return transpose(nonzero(promote_to_compute_type(n.get_tensor())), {1, 0});
  });
  table.add_converter("repeat_interleave.Tensor", convert_repeat_interleave);
  table.add_converter("searchsorted.Tensor searchsorted.Scalar",
                      [](Context n) { return convert_searchsorted(n, "sorted_sequence"); });
  table.add_converter("bucketize.Tensor bucketize.Scalar",
                      [](Context n) { return convert_searchsorted(n, "boundaries"); });
  table.add_converter("scatter.src scatter.value",
                      [](Context n) { return convert_scatter(n, kCopy); });
  table.add_converter("scatter.reduce scatter.value_reduce", [](Context n) {
    return convert_scatter(n, n.get_string("reduce") == "add" ? kAdd : kMul);
  });
  table.add_converter("scatter_add", [](Context n) { return convert_scatter(n, kAdd); });
  table.add_converter("scatter_reduce.two index_reduce", convert_scatter_reduce);
  table.add_converter(
      "tril", [](Context n) { return trilu(n.get_tensor(), n.get_tensor("diagonal"), false); });
  table.add_converter(
      "triu", [](Context n) { return trilu(n.get_tensor(), n.get_tensor("diagonal"), true); });
}

}  // namespace tensmith::aten
