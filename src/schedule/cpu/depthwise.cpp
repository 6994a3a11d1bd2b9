// Depthwise convolution. A tile is a range of adjacent outputs for one vector of channels. The
// window's last axis is unrolled so that overlapping windows share loads, and the first and last
// tiles of a row are peeled so that interior tiles need no padding checks.
#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

class DepthwiseKernel {
 public:
  DepthwiseKernel(ElementEmitter& emitter, const CpuTargetInfo& machine)
      : emitter_(emitter),
        builder_(emitter.builder()),
        graph_(emitter.graph()),
        node_(graph_[emitter.group().epilogue[0].node]),
        shape_(get_contraction_shape(graph_, node_)),
        panel_(node_.as<ir::Contraction>()->get_panel_width()),
        lanes_(std::gcd(machine.get_lane_count(node_.type.dtype), panel_)),
        width_(shape_.rows.back()) {
    constexpr int64_t kMaxUnrolledTaps = 11;
    constexpr int64_t kMaxTileWidth = 14;
    const int64_t taps = shape_.reduction.back().value();
    unrolled_taps_ = taps <= kMaxUnrolledTaps ? taps : 1;
    // The rest of the registers hold a row of weights and the inputs in flight.
    tile_width_ = std::clamp<int64_t>(machine.vector_register_count - 2 * unrolled_taps_ - 2, 2,
                                      kMaxTileWidth);
    if (width_.is_constant()) tile_width_ = ceil_div(width_, ceil_div(width_, tile_width_)).value();
  }

  KernelCost emit() {
    const SymInt tiles = ceil_div(width_, tile_width_);
    const Shape grid = concatenate(subrange(shape_.rows, 0, shape_.rows.size() - 1),
                                   Shape{tiles, ceil_div(shape_.columns, lanes_)});
    const int64_t taps = get_element_count(shape_.reduction).value();
    const int64_t cycles_per_tile =
        tile_width_ * (taps + compute_arithmetic_cost(graph_, emitter_.group())) / 2;
    emit_parallel_nest(builder_, grid, cycles_per_tile, [&](const Index& point) {
      row_index_ = subrange(point, 0, point.size() - 2);
      emit_vector_step(builder_, point.back(), shape_.columns, lanes_,
                       [&](const SymInt& channel, const Masks& masks) {
                         channel_ = channel;
                         masks_ = masks;
                         width_.is_constant()
                             ? emit_fixed_width(point[row_index_.size()], tiles.value())
                             : emit_dynamic_width(point[row_index_.size()]);
                       });
    });
    return {get_element_count(node_.shape()) * (2 * taps),
            get_element_count(grid) * cycles_per_tile};
  }

 private:
  void emit_fixed_width(const SymInt& tile, int64_t tiles) {
    const int64_t last = (tiles - 1) * tile_width_;
    auto emit_last_tile = [&] { emit_tile(last, width_.value() - last); };
    auto emit_interior_tile = [&] {
      emit_tile((builder_.bind_index(tile - 1, tiles - 2) + 1) * tile_width_, tile_width_);
    };
    builder_.emit_if_less(
        tile, tiles - 1,
        [&] {
          tiles == 2 ? emit_tile(0, tile_width_)
                     : builder_.emit_if_less(0, tile, emit_interior_tile,
                                             [&] { emit_tile(0, tile_width_); });
        },
        emit_last_tile);
  }

  void emit_dynamic_width(const SymInt& tile) {
    builder_.emit_if_less(
        tile, floor_div(width_, tile_width_), [&] { emit_tile(tile * tile_width_, tile_width_); },
        [&] {
          builder_.emit_for(tile * tile_width_, width_, width_,
                            [&](const SymInt& at) { emit_tile(at, 1); });
        });
  }

  // The zero-padding bounds checks that are invariant over a row of the window.
  std::vector<ElementEmitter::BoundedIndex> get_row_invariant_bounds(
      const Index& outer_taps) const {
    const SymInt position = SymInt::create_index(width_ + 2);
    const SymInt tap = SymInt::create_index(shape_.reduction.back() + 2);
    auto bounds = emitter_.get_zero_pad_bounds(
        node_.operands[0],
        concatenate(row_index_, Index{position}, outer_taps, Index{tap, channel_}));
    std::erase_if(bounds, [&](const auto& bound) {
      return depends_on(bound.first, position) || depends_on(bound.first, tap);
    });
    return bounds;
  }

  void emit_tile(const SymInt& start, int length) {
    const Value zero = builder_.splat(builder_.literal(node_.type.dtype, 0), lanes_);
    const auto accumulators =
        map(iota_vector(0, length), [&](int) { return builder_.create_local(zero); });
    Shape steps = shape_.reduction;
    steps.back() = floor_div(steps.back(), unrolled_taps_);
    emit_loop_nest(builder_, steps, [&](const Index& step) {
      const Index outer_taps = subrange(step, 0, step.size() - 1);
      emitter_.emit_if_in_range(get_row_invariant_bounds(outer_taps), [&] {
        accumulate_taps(start, outer_taps, step.back(), accumulators);
      });
    });
    builder_.emit_interleaved(length, [&](int i) {
      emitter_.emit_epilogue(concatenate(row_index_, Index{start + i, channel_}),
                             builder_.read_local(accumulators[i]), masks_);
    });
  }

  void accumulate_taps(const SymInt& start, const Index& outer_taps, const SymInt& first_tap,
                       const std::vector<loop::Local>& accumulators) {
    const SymInt vector = floor_div(channel_, lanes_);
    const SymInt panel = floor_div(vector, panel_ / lanes_);
    const SymInt column =
        floor_mod(vector, panel_ / lanes_) * lanes_ + builder_.get_lane_index(lanes_);
    for (int i = 0; i < std::ssize(accumulators); ++i) {
      for (int tap = 0; tap < unrolled_taps_; ++tap) {
        const Index taps = concatenate(outer_taps, Index{first_tap + tap});
        const Index packed = concatenate(Index{panel}, taps, Index{column});
        const Value weight = emitter_.emit_element(node_.operands[1], packed, {});
        const Value input = emitter_.emit_element(
            node_.operands[0], concatenate(row_index_, Index{start + i}, taps, Index{channel_}),
            masks_);
        builder_.write_local(
            accumulators[i],
            builder_.compute(ir::ScalarOp::kMulAdd,
                             {input, weight, builder_.read_local(accumulators[i])}));
      }
    }
  }

  ElementEmitter& emitter_;
  loop::Builder& builder_;
  const ir::Graph& graph_;
  const ir::Node& node_;
  const ir::ContractionShape shape_;
  const int panel_;  // Wider than a vector if packed for another target.
  const int lanes_;
  const SymInt width_;
  int64_t unrolled_taps_;
  int64_t tile_width_;

  // The indices at the insertion point.
  Index row_index_;
  SymInt channel_;
  Masks masks_;
};

}  // namespace

KernelCost emit_depthwise(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  return DepthwiseKernel(emitter, machine).emit();
}

}  // namespace tensmith::schedule::cpu
