// Stable top-k sort of each row in scratch memory: insertion sort for a small k, and otherwise rank
// sort of short runs of candidates followed by merge sort.
#include <cmath>

#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using enum ir::ScalarOp;

class SortKernel {
 public:
  SortKernel(ElementEmitter& emitter, const CpuTargetInfo& machine)
      : lanes_(machine.get_lane_count(ir::kInt32)),
        emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().root]),
        length_(emitter.graph()[node_.operands[0]].shape().back()),
        count_(node_.shape().back()),
        buffer_length_(min(length_, 2 * count_)) {}

  KernelCost emit() {
    constexpr int64_t kMaxInsertionSortCount = 32;
    const bool use_insertion_sort = is_provably_less(count_, kMaxInsertionSortCount + 1);
    // Merging alternates between two halves of the buffer and reads one vector past a run.
    capacity_ = use_insertion_sort ? SymInt(kMaxInsertionSortCount) : 2 * buffer_length_ + lanes_;
    keys_ = b_.add_scratch(emitter_.graph()[node_.operands[0]].type.dtype, capacity_);
    indices_ = b_.add_scratch(ir::kInt64, capacity_);

    const Shape rows = subrange(node_.shape(), 0, node_.rank() - 1);
    const SymInt cycles = length_ * 4 + (use_insertion_sort ? 0 : buffer_length_ * 100);
    emit_parallel_nest(b_, rows, get_size_hint(cycles), [&](const Index& row) {
      row_ = row;
      const SymInt start = use_insertion_sort ? emit_insertion_sort() : emit_merge_sort();
      b_.emit_for(count_, [&](const SymInt& i) {
        emitter_.store_root(concatenate(row, Index{i}), b_.load(indices_, start + i), {});
      });
    });
    return {get_element_count(rows) * length_, get_element_count(rows) * cycles};
  }

 private:
  Value load_key(const SymInt& i, const Masks& masks = {}) {
    return emitter_.emit_element(node_.operands[0], concatenate(row_, Index{i}), masks);
  }
  Value emit_less(const SymInt& a, const SymInt& b) {
    return b_.compute(kLess, {b_.emit_index_value(a), b_.emit_index_value(b)});
  }
  Value create_bool(bool value) { return b_.literal(ir::kBool, value ? 1 : 0); }
  SymInt read_index(loop::Local local) {
    return b_.bind_value(b_.read_local(local), 2 * capacity_);
  }

  Value emit_precedes(Value a, Value b) {
    if (node_.as<ir::Sort>()->descending) std::swap(a, b);
    // For numbers this is a < b; it also holds when only b is NaN.
    return b_.compute(
        kAnd, {b_.compute(kEqual, {a, a}), b_.compute(kNot, {b_.compute(kLessEqual, {b, a})})});
  }

  void store_entry(const SymInt& at, Value key, Value position) {
    b_.store(keys_, at, key);
    b_.store(indices_, at, position);
  }

  // The last key in sort order.
  Value create_sentinel_key() {
    const ir::DType dtype = b_.buffers()[keys_].dtype;
    if (node_.as<ir::Sort>()->descending) return b_.literal(ir::Scalar::lowest(dtype));
    return dtype.is_float() ? b_.literal(dtype, NAN) : b_.literal(ir::Scalar::highest(dtype));
  }

  // Passes `body` the mask of the lanes in vector `step` that do not sort after `threshold`.
  void compare_with_threshold(Value threshold, const SymInt& step,
                              const std::function<void(Value)>& body) {
    emit_vector_step(b_, step, length_, lanes_, [&](const SymInt& at, const Masks& masks) {
      const Value is_after = emit_precedes(threshold, load_key(at, masks));
      body(b_.splat(b_.combine_masks(masks.tail, b_.compute(kNot, {is_after})), lanes_));
    });
  }

  // Visits at least the elements that do not sort after `threshold`, which `visit` may tighten.
  void for_each_candidate(loop::Local threshold, const loop::Builder::LoopBody& visit) {
    b_.emit_for(ceil_div(length_, lanes_) * min(count_, 1), [&](const SymInt& step) {
      const loop::Local has_any = b_.create_local(create_bool(false));
      compare_with_threshold(b_.read_local(threshold), step, [&](Value is_candidate) {
        b_.write_local(has_any, b_.reduce_lanes(kMax, is_candidate));
      });
      b_.emit_if(b_.read_local(has_any), [&] {
        b_.emit_for(step * lanes_, min((step + 1) * lanes_, length_), length_, visit);
      });
    });
  }

  // This and emit_merge_sort return the offset of the sorted indices.
  SymInt emit_insertion_sort() {
    const loop::Local threshold = b_.create_local(create_sentinel_key());
    for_each_candidate(threshold, [&](const SymInt& i) {
      const Value next = load_key(i);
      const SymInt last = min(i, count_ - 1);
      b_.emit_if(
          b_.compute(kOr, {emit_less(i, count_), emit_precedes(next, b_.read_local(threshold))}),
          [&] {
            const loop::Local destination = b_.create_local(b_.emit_index_value(last));
            b_.emit_for(0, last, capacity_, [&](const SymInt& moved) {
              const SymInt from = last - 1 - moved;
              const Value earlier = b_.load(keys_, from);
              b_.emit_if(emit_precedes(next, earlier), [&] {
                store_entry(from + 1, earlier, b_.load(indices_, from));
                b_.write_local(destination, b_.emit_index_value(from));
              });
            });
            store_entry(read_index(destination), next, b_.emit_index_value(i));
            b_.emit_if_less(count_ - 2, i,
                            [&] { b_.write_local(threshold, b_.load(keys_, last)); });
          });
    });
    return 0;
  }

  // Sets `threshold` to the best sampled key that still admits `count_` elements.
  void tighten_threshold_by_sampling(loop::Local threshold) {
    constexpr int64_t kSamples = 32;
    const loop::Local upper_bound = b_.create_local(b_.read_local(threshold));
    const loop::Local has_no_upper_bound = b_.create_local(create_bool(true));
    b_.emit_for(kSamples, [&](const SymInt& number) {
      const Value sample = load_key(b_.bind_index(floor_div(number * length_, kSamples), length_));
      const Value is_below_upper_bound = b_.compute(
          kOr,
          {b_.read_local(has_no_upper_bound), emit_precedes(b_.read_local(upper_bound), sample)});
      b_.emit_if(
          b_.combine_masks(is_below_upper_bound, emit_precedes(sample, b_.read_local(threshold))),
          [&] {
            const loop::Local passed = b_.create_local(b_.splat(b_.literal(ir::kInt32, 0), lanes_));
            b_.emit_for(ceil_div(length_, lanes_), [&](const SymInt& step) {
              compare_with_threshold(sample, step, [&](Value is_candidate) {
                b_.write_local(passed, b_.compute(kAdd, {b_.read_local(passed),
                                                         b_.cast(is_candidate, ir::kInt32)}));
              });
            });
            const Value total = b_.reduce_lanes(kAdd, b_.cast(b_.read_local(passed), ir::kInt64));
            b_.emit_if(
                b_.compute(kLess, {total, b_.emit_index_value(count_)}),
                [&] {
                  b_.write_local(upper_bound, sample);
                  b_.write_local(has_no_upper_bound, create_bool(false));
                },
                [&] { b_.write_local(threshold, sample); });
          });
    });
  }

  // A full buffer is sorted and truncated to `count_` elements. Afterwards only elements that
  // precede the last of these are candidates, which is rare in most rows.
  SymInt emit_merge_sort() {
    if (buffer_length_ == length_) {
      b_.emit_for(length_,
                  [&](const SymInt& i) { store_entry(i, load_key(i), b_.emit_index_value(i)); });
      return sort_buffer(length_);
    }
    const loop::Local threshold = b_.create_local(create_sentinel_key());
    // In a longer row, all samples would rank far below the top k.
    constexpr int64_t kMaxSampledLengthRatio = 64;
    b_.emit_if(b_.combine_masks(emit_less(buffer_length_, length_),
                                emit_less(length_, kMaxSampledLengthRatio * count_)),
               [&] { tighten_threshold_by_sampling(threshold); });
    const loop::Local entry_count = b_.create_local(b_.emit_index_value(0));
    const loop::Local accept_ties = b_.create_local(create_bool(true));
    auto compact_buffer = [&] {
      const SymInt start = sort_buffer(buffer_length_);
      b_.emit_for(count_, [&](const SymInt& i) {
        store_entry(i, b_.load(keys_, start + i), b_.load(indices_, start + i));
      });
      b_.write_local(entry_count, b_.emit_index_value(count_));
      b_.write_local(threshold, b_.load(keys_, count_ - 1));
      b_.write_local(accept_ties, create_bool(false));
    };
    for_each_candidate(threshold, [&](const SymInt& i) {
      b_.emit_if(emit_less(buffer_length_ - 1, read_index(entry_count)), compact_buffer);
      const Value next = load_key(i);
      const Value passes =
          b_.compute(kSelect, {b_.read_local(accept_ties),
                               b_.compute(kNot, {emit_precedes(b_.read_local(threshold), next)}),
                               emit_precedes(next, b_.read_local(threshold))});
      // A rejected entry is overwritten by the next, which avoids an unpredictable branch.
      store_entry(read_index(entry_count), next, b_.emit_index_value(i));
      b_.write_local(entry_count,
                     b_.compute(kAdd, {b_.read_local(entry_count), b_.cast(passes, ir::kInt64)}));
    });
    return sort_buffer(read_index(entry_count));
  }

  // Ranks one vector of keys by counting their predecessors in [begin, end).
  void emit_rank_sort(const SymInt& begin, const SymInt& end, const SymInt& first) {
    const SymInt last = min(first + lanes_, end);
    const Value vector_keys = b_.load(keys_, first + b_.get_lane_index(lanes_));
    const loop::Local ranks = b_.create_local(b_.splat(b_.literal(ir::kInt32, 0), lanes_));
    auto count_predecessors = [&](const SymInt& from, const SymInt& to, auto precedes) {
      b_.emit_for(from, to, capacity_, [&](const SymInt& i) {
        const Value is_first = precedes(b_.splat(b_.load(keys_, i), lanes_), i);
        b_.write_local(ranks,
                       b_.compute(kAdd, {b_.read_local(ranks), b_.cast(is_first, ir::kInt32)}));
      });
    };
    auto compare_earlier = [&](Value other, const SymInt& /*i*/) {
      return b_.compute(kNot, {emit_precedes(vector_keys, other)});
    };
    auto compare_later = [&](Value other, const SymInt& /*i*/) {
      return emit_precedes(other, vector_keys);
    };
    count_predecessors(begin, first, compare_earlier);
    count_predecessors(first, last, [&](Value other, const SymInt& i) {
      return b_.compute(kSelect, {b_.emit_prefix_mask(i - first + 1, lanes_),
                                  compare_later(other, i), compare_earlier(other, i)});
    });
    count_predecessors(last, end, compare_later);
    const loop::BufferId rank_buffer = b_.add_scratch(ir::kInt32, lanes_);
    b_.store(rank_buffer, b_.get_lane_index(lanes_), b_.read_local(ranks));
    b_.emit_for(first, last, capacity_, [&](const SymInt& i) {
      const SymInt destination =
          b_.bind_value(b_.cast(b_.load(rank_buffer, i - first), ir::kInt64), capacity_);
      store_entry(buffer_length_ + begin + destination, b_.load(keys_, i), b_.load(indices_, i));
    });
  }

  SymInt sort_buffer(const SymInt& entry_count) {
    constexpr int kMaxPasses = 48;
    // Up to this length, vectorized all-pairs comparison is faster than merging.
    const int64_t initial_run_length = int64_t{20} * lanes_;
    b_.emit_for(0, ceil_div(entry_count, lanes_), capacity_, [&](const SymInt& vector) {
      const SymInt begin = floor_div(vector * lanes_, initial_run_length) * initial_run_length;
      emit_rank_sort(begin, min(begin + initial_run_length, entry_count), vector * lanes_);
    });
    const loop::Local half = b_.create_local(b_.emit_index_value(buffer_length_));
    const loop::Local run = b_.create_local(b_.emit_index_value(initial_run_length));
    b_.emit_for(kMaxPasses, [&](const SymInt&) {
      const SymInt from = read_index(half);
      const SymInt width = read_index(run);
      b_.emit_if(emit_less(width, entry_count), [&] {
        const SymInt to = buffer_length_ - from;
        b_.emit_for(0, ceil_div(entry_count, 2 * width), capacity_, [&](const SymInt& pair) {
          const SymInt begin = pair * 2 * width;
          merge_runs(from, to, begin, min(begin + width, entry_count),
                     min(begin + 2 * width, entry_count));
        });
        b_.write_local(half, b_.emit_index_value(to));
        b_.write_local(run, b_.emit_index_value(2 * width));
      });
    });
    return read_index(half);
  }

  void merge_runs(const SymInt& from, const SymInt& to, const SymInt& begin, const SymInt& middle,
                  const SymInt& end) {
    const loop::Local left = b_.create_local(b_.emit_index_value(begin));
    const loop::Local right = b_.create_local(b_.emit_index_value(middle));
    b_.emit_for(begin, end, capacity_, [&](const SymInt& out) {
      const SymInt i = read_index(left);
      const SymInt j = read_index(right);
      const Value right_precedes = b_.combine_masks(
          emit_less(j, end), emit_precedes(b_.load(keys_, from + j), b_.load(keys_, from + i)));
      const Value takes_right = b_.compute(kOr, {emit_less(middle - 1, i), right_precedes});
      const SymInt source_index = b_.bind_value(
          b_.compute(kSelect, {takes_right, b_.read_local(right), b_.read_local(left)}), capacity_);
      store_entry(to + out, b_.load(keys_, from + source_index),
                  b_.load(indices_, from + source_index));
      auto advance_cursor = [&](loop::Local cursor, Value condition) {
        b_.write_local(cursor,
                       b_.compute(kAdd, {b_.read_local(cursor), b_.cast(condition, ir::kInt64)}));
      };
      advance_cursor(right, takes_right);
      advance_cursor(left, b_.compute(kNot, {takes_right}));
    });
  }

  const int lanes_;
  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Node& node_;
  const SymInt length_;
  const SymInt count_;
  const SymInt buffer_length_;  // The maximum element count of one merge sort.
  SymInt capacity_;
  loop::BufferId keys_ = 0;
  loop::BufferId indices_ = 0;
  Index row_;
};

}  // namespace

KernelCost emit_sort(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  return SortKernel(emitter, machine).emit();
}

}  // namespace tensmith::schedule::cpu
