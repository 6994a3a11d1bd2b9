// The input and output transforms of Winograd convolution. Each processes one tile of one vector of
// channels at a time, in registers.
#include <cmath>

#include "ir/graph/winograd_matrices.h"
#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using enum ir::ScalarOp;
using Grid = std::vector<std::vector<Value>>;

Value emit_weighted_sum(loop::Builder& builder, const std::vector<double>& weights,
                        const std::vector<Value>& values) {
  // Starting from a weight of 1 saves a multiplication.
  std::vector<int> order = iota_vector(0, weights.size());
  std::ranges::stable_partition(order, [&](int i) { return weights[i] == 1; });
  Value sum;
  for (const int i : order) {
    if (weights[i] == 0) continue;
    const Value weight = builder.literal(ir::kFloat32, weights[i]);
    sum = sum ? builder.compute(kMulAdd, {values[i], weight, sum})
              : builder.compute(kMul, {values[i], weight});
  }
  return sum;
}

// matrix * x * transposed matrix, an element at a time.
void emit_transform(loop::Builder& builder, const ir::Matrix& matrix,
                    const std::function<Value(int, int)>& read,
                    const std::function<void(int, int, Value)>& write) {
  const std::vector<int> inputs = iota_vector(0, matrix[0].size());
  Grid intermediate(matrix.size());
  for (const int row : inputs) {
    const auto line = map(inputs, [&](int column) { return read(row, column); });
    for (size_t j = 0; j < matrix.size(); ++j)
      intermediate[j].push_back(emit_weighted_sum(builder, matrix[j], line));
  }
  for (int j = 0; j < std::ssize(matrix); ++j) {
    for (int i = 0; i < std::ssize(matrix); ++i)
      write(i, j, emit_weighted_sum(builder, matrix[i], intermediate[j]));
  }
}

using TileBody = std::function<void(const Index& tile, const SymInt& channel, const Masks&)>;

// `transformed_shape` is [span, span, batch, tile rows, tile columns, channels].
KernelCost for_each_tile(ElementEmitter& emitter, const CpuTargetInfo& machine,
                         const Shape& transformed_shape, const TileBody& body) {
  constexpr int64_t kCyclesPerVector = 5;
  const int lanes = machine.get_lane_count(ir::kFloat32);
  const int64_t cycles = (transformed_shape[0] * transformed_shape[1]).value() * kCyclesPerVector;
  const Shape steps =
      concatenate(subrange(transformed_shape, 2, 5), Shape{ceil_div(transformed_shape[5], lanes)});
  emit_parallel_nest(emitter.builder(), steps, cycles, [&](const Index& point) {
    emit_vector_step(emitter.builder(), point[3], transformed_shape[5], lanes,
                     [&](const SymInt& channel, const Masks& masks) {
                       body(subrange(point, 0, 3), channel, masks);
                     });
  });
  return {get_element_count(transformed_shape) * kCyclesPerVector * 2,
          get_element_count(steps) * cycles};
}

class OutputTileEmitter {
 public:
  OutputTileEmitter(ElementEmitter& emitter, const Index& tile, SymInt channel, const Masks& masks)
      : emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().epilogue[0].node]),
        size_(node_.as<ir::WinogradOutput>()->tile_size),
        tile_(tile),
        channel_(std::move(channel)),
        masks_(masks),
        lanes_(b_.get_lane_count(channel_)),
        scratch_(b_.add_scratch(ir::kFloat32, size_ * size_ * lanes_)) {}

  void emit() {
    Grid accumulators(size_, std::vector<Value>(size_));
    emit_transform(
        b_, ir::compute_winograd_matrices(size_).output,
        [&](int i, int j) {
          return emitter_.emit_element(node_.operands[0],
                                       concatenate(Index{i, j}, tile_, Index{channel_}), masks_);
        },
        [&](int i, int j, Value sum) {
          b_.store(scratch_, get_scratch_offset(i, j), accumulators[i][j] = sum);
        });
    b_.emit_if(b_.compute(kNot, {emit_accuracy_check(accumulators)}),
               [&] { emit_direct_convolution(); });
    b_.emit_for(0, get_valid_extent(1), size_, [&](const SymInt& i) {
      for (int j = 0; j < size_; ++j) {
        b_.emit_if_less(j, get_valid_extent(2), [&] {
          emitter_.emit_epilogue({tile_[0], tile_[1] * size_ + i, tile_[2] * size_ + j, channel_},
                                 b_.load(scratch_, get_scratch_offset(i, j)), masks_);
        });
      }
    });
  }

 private:
  SymInt get_scratch_offset(const SymInt& i, const SymInt& j) {
    return (i * size_ + j) * lanes_ + b_.get_lane_index(lanes_);
  }
  SymInt get_valid_extent(int axis) const {
    return min(node_.shape()[axis] - tile_[axis] * size_, size_);
  }

  // Each output's rounding error is proportional to its channel's largest value in the tile. So
  // each pixel must be finite and, in some channel, within kMaxDynamicRange of the mean. Outliers,
  // NaN and infinity fail the check.
  Value emit_accuracy_check(const Grid& accumulators) {
    constexpr double kMaxDynamicRange = 4;
    Value total;
    for (const auto& row : accumulators) {
      for (const Value sum : row)
        total =
            total ? b_.compute(kAdd, {total, b_.compute(kAbs, {sum})}) : b_.compute(kAbs, {sum});
    }
    const Value threshold =
        b_.compute(kMul, {total, b_.literal(ir::kFloat32, 1 / (kMaxDynamicRange * size_ * size_))});
    const Value largest = b_.reduce_lanes(kMax, total);
    Value passes = b_.compute(kLess, {largest, b_.literal(ir::kFloat32, HUGE_VAL)});
    for (int i = 0; i < size_; ++i) {
      for (int j = 0; j < size_; ++j) {
        Value pixel_passes = b_.reduce_lanes(
            kMax, b_.compute(kLess, {threshold, b_.compute(kAbs, {accumulators[i][j]})}));
        const Value is_inside =
            b_.combine_masks(b_.emit_bounds_mask(tile_[1] * size_ + i, node_.shape()[1]),
                             b_.emit_bounds_mask(tile_[2] * size_ + j, node_.shape()[2]));
        if (is_inside)
          pixel_passes = b_.compute(kOr, {pixel_passes, b_.compute(kNot, {is_inside})});
        passes = b_.combine_masks(passes, pixel_passes);
      }
    }
    return b_.compute(kOr, {passes, b_.compute(kEqual, {largest, b_.literal(ir::kFloat32, 0)})});
  }

  void emit_direct_convolution() {
    const Shape k_shape = subrange(emitter_.graph()[node_.operands[2]].shape(), 0, 3);
    b_.emit_for(size_, [&](const SymInt& i) {
      const Value zero = b_.splat(b_.literal(ir::kFloat32, 0), lanes_);
      const auto accumulators =
          map(iota_vector(0, size_), [&](int) { return b_.create_local(zero); });
      emit_loop_nest(b_, k_shape, [&](const Index& tap) {
        const Value weight =
            emitter_.emit_element(node_.operands[2], concatenate(tap, Index{channel_}), masks_);
        for (int j = 0; j < size_; ++j) {
          const Value input = emitter_.emit_element(
              node_.operands[1], concatenate(tile_, Index{i + tap[0], j + tap[1], tap[2]}), {});
          b_.write_local(accumulators[j],
                         b_.compute(kMulAdd, {input, weight, b_.read_local(accumulators[j])}));
        }
      });
      for (int j = 0; j < size_; ++j)
        b_.store(scratch_, get_scratch_offset(i, j), b_.read_local(accumulators[j]));
    });
  }

  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Node& node_;
  const int size_;
  const Index& tile_;
  const SymInt channel_;
  const Masks& masks_;
  const int lanes_;
  const loop::BufferId scratch_;
};

}  // namespace

KernelCost emit_winograd_input(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  loop::Builder& builder = emitter.builder();
  const ir::Node& node = emitter.graph()[emitter.group().root];
  const ir::Matrix matrix =
      ir::compute_winograd_matrices(node.as<ir::WinogradInput>()->tile_size).input;
  return for_each_tile(
      emitter, machine, node.shape(),
      [&](const Index& tile, const SymInt& channel, const Masks& masks) {
        auto get_window_index = [&](int i, int j) {
          return concatenate(tile, Index{i, j, channel});
        };
        auto emit_tile = [&] {
          emit_transform(
              builder, matrix,
              [&](int i, int j) {
                return emitter.emit_element(node.operands[0], get_window_index(i, j), masks);
              },
              [&](int i, int j, Value value) {
                emitter.store_root(concatenate(Index{i, j}, tile, Index{channel}), value, masks);
              });
        };
        std::vector<ElementEmitter::BoundedIndex> bounds;
        for (int i = 0; i < std::ssize(matrix); ++i)
          bounds = concatenate(
              bounds, emitter.get_zero_pad_bounds(node.operands[0], get_window_index(i, i)));
        emitter.emit_if_in_range(bounds, emit_tile, emit_tile);
      });
}

KernelCost emit_winograd_output(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  const ir::Graph& graph = emitter.graph();
  const Shape& transformed_shape =
      graph[graph[emitter.group().epilogue[0].node].operands[0]].shape();
  return for_each_tile(emitter, machine, transformed_shape,
                       [&](const Index& tile, const SymInt& channel, const Masks& masks) {
                         OutputTileEmitter(emitter, tile, channel, masks).emit();
                       });
}

}  // namespace tensmith::schedule::cpu
