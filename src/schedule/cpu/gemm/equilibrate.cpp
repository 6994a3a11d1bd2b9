// Equilibrates and interleaves each row tile of the lhs for the fast inner product (FIP)
// microkernel, and flags the rows for which FIP would be inaccurate.
#include <cmath>

#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "schedule/cpu/shuffles.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using enum ir::ScalarOp;

// FIP's error is proportional to the row's RMS. A row is eligible if at least
// kMinSignificantFraction of its elements exceed kSignificanceThreshold * RMS; otherwise the error
// from a few outliers dominates.
constexpr double kMinSignificantFraction = 1.0 / 16;
constexpr double kSignificanceThreshold = 1.0 / 64;

// Fixed on all targets, since one vector holds a value for each row of a tile.
constexpr int kLanes = ir::EquilibrateAndPackLhs::kLengthAlignment;

class EquilibrateKernel {
 public:
  explicit EquilibrateKernel(ElementEmitter& emitter)
      : emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().root]),
        source_(emitter.graph()[node_.operands[0]].shape()),
        rows_(subrange(source_, 0,
                       source_.size() - node_.as<ir::EquilibrateAndPackLhs>()->reduction_rank)),
        k_shape_(subrange(source_, rows_.size())),
        length_(get_element_count(k_shape_).value()),
        padded_length_(3 * ir::ceil_div(length_, 3).value()),
        vector_count_(ir::ceil_div(padded_length_, kLanes).value()),
        tile_rows_(iota_vector(0, node_.shape().back().value())),
        copies_(b_.add_scratch(ir::kFloat32, get_copy_offset(get_tile_height(), 0))),
        row_statistics_(b_.add_scratch(ir::kFloat32, get_tile_height() * kLanes)) {}

  KernelCost emit() {
    const int64_t cycles = 100 + 6 * get_tile_height() * vector_count_;
    emit_parallel_nest(b_, {node_.shape()[0]}, cycles, [&](const Index& tile) {
      tile_ = tile[0];
      b_.emit_for(get_tile_height(), [&](const SymInt& row) { copy_row(row); });
      const auto squares =
          map(tile_rows_, [&](int row) { return b_.load(row_statistics_, get_vector_index(row)); });
      rescale_rows(emit_op(kMul, sum_each_row(b_, squares),
                           create_float32(1.0 / static_cast<double>(length_))));
    });
    return {get_element_count(rows_) * length_ * 4, node_.shape()[0] * cycles};
  }

 private:
  template <typename... Operands>
  Value emit_op(ir::ScalarOp operation, Operands... operands) {
    return b_.compute(operation, {operands...});
  }
  Value create_float32(double value) { return b_.literal(ir::kFloat32, value); }
  Value create_int32(int value) { return b_.literal(ir::kInt32, value); }
  Value create_zero_vector(int lanes) { return b_.splat(create_float32(0), lanes); }
  int64_t get_tile_height() const { return std::ssize(tile_rows_); }
  SymInt get_vector_index(const SymInt& step) { return step * kLanes + b_.get_lane_index(kLanes); }
  // A vector of zeros follows each row.
  SymInt get_copy_offset(const SymInt& row, const SymInt& position) const {
    return row * (vector_count_ + 1) * kLanes + position;
  }

  // Stores the scaled row and its partial sums of squares. The last row pads the last tile.
  void copy_row(const SymInt& row) {
    const SymInt count = get_element_count(rows_);
    const SymInt row_index = tile_ * get_tile_height() + row;
    const Index source = unravel_index(floor_mod(count, get_tile_height()) == 0
                                           ? row_index
                                           : b_.bind_index(min(row_index, count - 1), count),
                                       rows_);
    for (int64_t step = length_ / kLanes; step <= vector_count_; ++step)
      b_.store(copies_, get_copy_offset(row, get_vector_index(step)), create_zero_vector(kLanes));

    const int lanes = k_shape_.back().value() % (2 * kLanes) == 0 ? 2 * kLanes : kLanes;
    const loop::Local squares = b_.create_local(create_zero_vector(lanes));
    Shape steps = k_shape_;
    steps.back() = ceil_div(steps.back(), lanes);
    emit_loop_nest(b_, steps, [&](Index point) {
      emit_vector_step(
          b_, SymInt(point.back()), k_shape_.back(), lanes,
          [&](const SymInt& last, const Masks& masks) {
            point.back() = last;
            const SymInt position = ravel_index(point, k_shape_);
            Value x = emit_op(
                kMul, emitter_.emit_element(node_.operands[0], concatenate(source, point), masks),
                emitter_.emit_element(node_.operands[1], {position}, masks));
            if (masks.tail) x = emit_op(kSelect, masks.tail, x, create_float32(0));
            b_.store(copies_, get_copy_offset(row, position), x);
            b_.write_local(squares, emit_op(kMulAdd, x, x, b_.read_local(squares)));
          });
    });
    const Value all = b_.read_local(squares);
    auto extract_half = [&](int start) {
      return b_.shuffle(all, all, iota_vector(start, start + kLanes));
    };
    b_.store(row_statistics_, get_vector_index(row),
             lanes == kLanes ? all : emit_op(kAdd, extract_half(0), extract_half(kLanes)));
  }

  // `mean_squares` has one lane per row.
  void rescale_rows(Value mean_squares) {
    constexpr int kBias = 127;
    constexpr int kFractionBits = 23;
    const Value is_in_range = emit_op(kAnd, emit_op(kLess, create_float32(0x1p-100), mean_squares),
                                      emit_op(kLess, mean_squares, create_float32(0x1p100)));
    const Value bits = b_.compute(
        kBitcast, {emit_op(kSelect, is_in_range, mean_squares, create_float32(1))}, ir::kInt32);
    // The exponent of the RMS is half that of the mean square, rounded.
    const Value exponents =
        emit_op(kShiftRight,
                emit_op(kSub, emit_op(kShiftRight, bits, create_int32(kFractionBits)),
                        create_int32(kBias - 1)),
                create_int32(1));
    auto emit_powers_of_two = [&](ir::ScalarOp sign) {
      return b_.compute(kBitcast,
                        {emit_op(kShiftLeft, emit_op(sign, create_int32(kBias), exponents),
                                 create_int32(kFractionBits))},
                        ir::kFloat32);
    };
    b_.store(row_statistics_, get_vector_index(0), emit_powers_of_two(kSub));

    const auto [pairs, significant_counts] = compute_row_statistics();
    const Value is_well_scaled =
        emit_op(kLess, create_float32(kMinSignificantFraction * static_cast<double>(length_)),
                significant_counts);
    write_interleaved();
    auto store_row_vector = [&](int64_t position, Value value) {
      emitter_.store_root({tile_, position, b_.get_lane_index(kLanes)}, value,
                          {b_.emit_prefix_mask(get_tile_height(), kLanes)});
    };
    store_row_vector(padded_length_, emit_op(kSelect, emit_op(kAnd, is_in_range, is_well_scaled),
                                             pairs, create_float32(NAN)));
    store_row_vector(padded_length_ + 1, emit_powers_of_two(kAdd));
  }

  Value load_scaled(const SymInt& row, const SymInt& position) {
    return emit_op(kMul, b_.load(copies_, get_copy_offset(row, position)),
                   b_.load(row_statistics_, row));
  }

  // Per row: the sum of x[3k] * x[3k + 1], and the count of significant elements.
  std::pair<Value, Value> compute_row_statistics() {
    const auto pairs =
        map(tile_rows_, [&](int) { return b_.create_local(create_zero_vector(kLanes)); });
    const auto counts =
        map(tile_rows_, [&](int) { return b_.create_local(create_zero_vector(kLanes)); });
    const Value phases =
        b_.cast(b_.emit_index_value(floor_mod(b_.get_lane_index(kLanes), 3)), ir::kInt32);
    b_.emit_for(vector_count_, [&](const SymInt& step) {
      const Value starts_step =
          emit_op(kEqual, phases,
                  b_.cast(b_.emit_index_value(floor_mod(step * (2 * kLanes), 3)), ir::kInt32));
      for (const int row : tile_rows_) {
        const Value x = load_scaled(row, get_vector_index(step));
        const Value next = b_.load(copies_, get_copy_offset(row, get_vector_index(step) + 1));
        const Value sum = b_.read_local(pairs[row]);
        b_.write_local(pairs[row],
                       emit_op(kSelect, starts_step, emit_op(kMulAdd, x, next, sum), sum));
        const Value count = b_.read_local(counts[row]);
        b_.write_local(counts[row], emit_op(kSelect,
                                            emit_op(kLess, create_float32(kSignificanceThreshold),
                                                    emit_op(kAbs, x)),
                                            emit_op(kAdd, count, create_float32(1)), count));
      }
    });
    auto reduce_rows = [&](const std::vector<loop::Local>& locals) {
      return sum_each_row(b_, map(locals, [&](loop::Local local) { return b_.read_local(local); }));
    };
    return {emit_op(kMul, reduce_rows(pairs), b_.load(row_statistics_, get_vector_index(0))),
            reduce_rows(counts)};
  }

  void write_interleaved() {
    b_.emit_for(vector_count_, [&](const SymInt& step) {
      const auto mixed = interleave_rows(
          b_, map(tile_rows_, [&](int row) { return load_scaled(row, get_vector_index(step)); }));
      // The result is contiguous, so the last index may exceed its extent.
      for (const int i : tile_rows_)
        emitter_.store_root({tile_, step * kLanes, get_vector_index(i)}, mixed[i], {});
    });
  }

  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Node& node_;
  const Shape source_;
  const Shape rows_;
  const Shape k_shape_;
  const int64_t length_;
  const int64_t padded_length_;  // Zero-padded to a multiple of 3.
  const int64_t vector_count_;
  const std::vector<int> tile_rows_;
  const loop::BufferId copies_;
  const loop::BufferId row_statistics_;  // Sums of squares, then scales.
  SymInt tile_;
};

}  // namespace

KernelCost emit_equilibrate(ElementEmitter& emitter) { return EquilibrateKernel(emitter).emit(); }

}  // namespace tensmith::schedule::cpu
