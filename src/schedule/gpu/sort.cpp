// Stable sort. Short rows use rank sort, with one thread per element. A long row uses merge sort on
// one block in scratch memory: each element finds its output index by binary search in the sibling
// run.
#include <bit>

#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

using enum ir::ScalarOp;

class SortKernel {
 public:
  explicit SortKernel(ElementEmitter& emitter)
      : emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().root]),
        source_(emitter.graph()[node_.operands[0]].type),
        length_(source_.shape.back()),
        count_(node_.shape().back()) {}

  SymInt emit(const GpuTargetInfo& device) {
    constexpr int64_t kMaxRankSortLength = 1024;
    if (is_provably_less(length_, kMaxRankSortLength + 1)) {
      emit_thread_per_point(b_, source_.shape, device,
                            [&](const Index& index) { emit_rank_sort(index); });
    } else {
      const Shape rows = subrange(source_.shape, 0, node_.rank() - 1);
      b_.emit_grid(get_element_count(rows), device.max_threads_per_block,
                   [&](const SymInt& block, const SymInt& thread) {
                     emit_merge_sort(unravel_clamped(b_, block, rows).point, thread,
                                     device.max_threads_per_block);
                   });
    }
    return get_element_count(source_.shape);
  }

 private:
  Value load_key(const Index& row, const SymInt& i) {
    return emitter_.emit_element(node_.operands[0], concatenate(row, Index{i}), {});
  }
  Value emit_less(const SymInt& a, const SymInt& b) {
    return b_.compute(kLess, {b_.emit_index_value(a), b_.emit_index_value(b)});
  }

  Value emit_precedes(Value a, Value b) {
    if (node_.as<ir::Sort>()->descending) std::swap(a, b);
    // For numbers this is a < b; it also holds when only b is NaN.
    return b_.compute(
        kAnd, {b_.compute(kEqual, {a, a}), b_.compute(kNot, {b_.compute(kLessEqual, {b, a})})});
  }

  Value emit_stable_precedes(Value other, Value current_key, Value other_is_earlier) {
    return b_.compute(kSelect,
                      {other_is_earlier, b_.compute(kNot, {emit_precedes(current_key, other)}),
                       emit_precedes(other, current_key)});
  }

  void emit_rank_sort(const Index& index) {
    const Index row = subrange(index, 0, index.size() - 1);
    const Value current_key = load_key(row, index.back());
    const loop::Local rank = b_.create_local(b_.emit_index_value(0));
    b_.emit_for(length_, [&](const SymInt& i) {
      const Value is_first =
          emit_stable_precedes(load_key(row, i), current_key, emit_less(i, index.back()));
      b_.write_local(rank, b_.compute(kAdd, {b_.read_local(rank), b_.cast(is_first, ir::kInt64)}));
    });
    const Value destination = b_.read_local(rank);
    b_.emit_if(b_.compute(kLess, {destination, b_.emit_index_value(count_)}), [&] {
      emitter_.store_root(concatenate(row, Index{b_.bind_value(destination, count_)}),
                          b_.emit_index_value(index.back()), {});
    });
  }

  SymInt read_index(loop::Local local) {
    return b_.bind_value(b_.read_local(local), 2 * length_ + 2);
  }

  // ceil(log2(length_)).
  SymInt emit_pass_count() {
    constexpr int kMaxPasses = 48;
    if (length_.is_constant())
      return static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length_.value() - 1)));
    const loop::Local count = b_.create_local(b_.emit_index_value(0));
    b_.emit_for(kMaxPasses, [&](const SymInt& pass) {
      const Value covered =
          b_.compute(kShiftLeft, {b_.emit_index_value(1), b_.emit_index_value(pass)});
      b_.emit_if(b_.compute(kLess, {covered, b_.emit_index_value(length_)}),
                 [&] { b_.write_local(count, b_.emit_index_value(pass + 1)); });
    });
    return b_.bind_value(b_.read_local(count), kMaxPasses + 1);
  }

  // Passes alternate between two buffer halves and retain the first `count_` of each run.
  void emit_merge_sort(const Index& row, const SymInt& thread, int threads) {
    keys_ = b_.add_scratch(source_.dtype, 2 * length_);
    indices_ = b_.add_scratch(ir::kInt64, 2 * length_);
    emit_thread_strided_loop(b_, length_, thread, threads, [&](const SymInt& i) {
      b_.store(keys_, i, load_key(row, i));
      b_.store(indices_, i, b_.emit_index_value(i));
    });
    const SymInt pass_count = emit_pass_count();
    b_.barrier();
    b_.emit_for(pass_count, [&](const SymInt& pass) {
      const SymInt width = b_.bind_value(
          b_.compute(kShiftLeft, {b_.emit_index_value(1), b_.emit_index_value(pass)}), length_ + 2);
      const SymInt retained_count = b_.bind_index(min(width, count_), length_ + 2);
      emit_thread_strided_loop(
          b_, ceil_div(length_, width) * retained_count, thread, threads, [&](const SymInt& item) {
            const SymInt run = b_.bind_index(floor_div(item, retained_count), length_);
            const SymInt in_run = b_.bind_index(item - run * retained_count, length_);
            b_.emit_if_less(run * width + in_run, length_,
                            [&] { merge_element(pass, width, run, in_run); });
          });
      b_.barrier();
    });
    emit_thread_strided_loop(b_, count_, thread, threads, [&](const SymInt& i) {
      emitter_.store_root(concatenate(row, Index{i}),
                          b_.load(indices_, floor_mod(pass_count, 2) * length_ + i), {});
    });
  }

  void merge_element(const SymInt& pass, const SymInt& width, const SymInt& run,
                     const SymInt& in_run) {
    const SymInt from = floor_mod(pass, 2) * length_;
    const SymInt is_second = floor_mod(run, 2);
    const SymInt sibling_start = (run + 1 - 2 * is_second) * width;
    const Value current_key = b_.load(keys_, from + run * width + in_run);
    const loop::Local low = b_.create_local(b_.emit_index_value(0));
    const loop::Local high =
        b_.create_local(b_.emit_index_value(clamp(length_ - sibling_start, 0, min(width, count_))));
    b_.emit_for(pass + 1, [&](const SymInt&) {
      const SymInt begin = read_index(low);
      const SymInt end = read_index(high);
      b_.emit_if(emit_less(begin, end), [&] {
        const SymInt middle = floor_div(begin + end, 2);
        b_.emit_if(
            emit_stable_precedes(b_.load(keys_, from + sibling_start + middle), current_key,
                                 emit_less(0, is_second)),
            [&] { b_.write_local(low, b_.emit_index_value(middle + 1)); },
            [&] { b_.write_local(high, b_.emit_index_value(middle)); });
      });
    });
    const SymInt to = length_ - from + (run - is_second) * width + in_run + read_index(low);
    b_.store(keys_, to, current_key);
    b_.store(indices_, to, b_.load(indices_, from + run * width + in_run));
  }

  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Node& node_;
  const ir::TensorType& source_;
  const SymInt length_;
  const SymInt count_;
  loop::BufferId keys_ = 0;
  loop::BufferId indices_ = 0;
};

}  // namespace

SymInt emit_sort(ElementEmitter& emitter, const GpuTargetInfo& device) {
  return SortKernel(emitter).emit(device);
}

}  // namespace tensmith::schedule::gpu
