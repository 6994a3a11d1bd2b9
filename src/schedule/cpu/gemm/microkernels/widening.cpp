// A float32 lhs with low-precision weights, which are widened to float32 and multiplied with FMAs.
#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {
namespace {

using Encoding = ir::LowPrecisionEncoding;
using enum ir::ScalarOp;

// Up to this row count, weights are widened in registers; above it, once into scratch memory.
constexpr int kMaxRowsForInRegisterWidening = 4;

// One vector of K-interleaved weights in the current panel. `part` is an index within each word.
class PackedWeights {
 public:
  PackedWeights(GemmContext& gemm, const Index& k_index, const SymInt& column)
      : builder_(gemm.builder), attrs_(*gemm.node.as<ir::Contraction>()) {
    const std::vector<NodeId>& operands = gemm.node.operands;
    packed_ = gemm.emitter.emit_element(
        operands[1], concatenate(gemm.batch, Index{gemm.panel}, k_index, Index{column}), {});
    auto load_group_parameter = [&](size_t operand) {
      if (operand >= operands.size()) return Value();
      const SymInt group =
          floor_div(k_index[0], attrs_.get_scale_group_size() / attrs_.get_k_pack_factor());
      return builder_.cast(
          gemm.emitter.emit_element(operands[operand], {gemm.panel, group, column}, {}),
          ir::kFloat32);
    };
    scales_ = load_group_parameter(Encoding::kScalesOperand);
    zero_points_ = load_group_parameter(Encoding::kZeroPointsOperand);
  }

  Value scales() const { return scales_; }
  Value emit_dequantized(int part) const {
    return scales_ ? builder_.compute(kMul, {emit_unscaled(part), scales_}) : emit_unscaled(part);
  }
  Value emit_unscaled(int part) const {
    return zero_points_ ? builder_.compute(kSub, {unpack_element(part), zero_points_})
                        : unpack_element(part);
  }

 private:
  Value unpack_element(int part) const {
    auto emit_shift = [&](ir::ScalarOp op, Value x, int bits) {
      return builder_.compute(op, {x, builder_.literal(x.type.dtype, bits)});
    };
    const ir::DType dtype = *attrs_.get_packed_dtype();
    const int unused_bits = 32 - dtype.bits;
    Value top = emit_shift(kShiftLeft, packed_, unused_bits - part * dtype.bits);
    if (dtype.is_signed_int()) top = builder_.compute(kBitcast, {top}, ir::kInt32);
    const Value bits = emit_shift(kShiftRight, top, unused_bits);
    // Signed integers convert in one instruction on every CPU.
    if (dtype.is_integer()) return builder_.cast(builder_.cast(bits, ir::kInt32), ir::kFloat32);
    const Value truncated = builder_.cast(bits, {ir::DType::Kind::kUInt, dtype.bits});
    return builder_.cast(builder_.compute(kBitcast, {truncated}, dtype), ir::kFloat32);
  }

  loop::Builder& builder_;
  const ir::Contraction& attrs_;
  Value packed_;
  Value scales_;
  Value zero_points_;
};

class WideningMicrokernel final : public Microkernel {
 public:
  using Microkernel::Microkernel;

  void emit_k_block(GemmContext& gemm) override {
    const SymInt rows = get_element_count(gemm.shape.rows);
    gemm.builder.emit_if_less(
        rows,
        rows.is_constant() ? std::min(gemm.tiling.rows, kMaxRowsForInRegisterWidening) + 1 : 2,
        [&] {
          widened_.reset();
          gemm.emit_single_tile(rows.is_constant() ? static_cast<int>(rows.value()) : 1);
        },
        [&] {
          widen_block(gemm);
          gemm.emit_tiles();
        });
  }

  void emit_tile(GemmContext& gemm, const RegisterTile& tile) override {
    const int64_t group_size = gemm.node.as<ir::Contraction>()->get_scale_group_size();
    if (tile.rows.size() == 1 && !widened_ && group_size > 0) {
      emit_deferred_scaling(gemm, tile, group_size / info().widening_factor);
      return;
    }
    gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& step) {
      widened_ ? emit_widened_step(gemm, tile, k_index, step)
               : emit_widening_step(gemm, tile, k_index, true);
    });
  }

 private:
  SymInt get_widened_offset(const GemmContext& gemm, const SymInt& step, const SymInt& part,
                            const SymInt& column) const {
    return (step * info().widening_factor + part) * gemm.tiling.get_panel_width() + column;
  }

  void widen_block(GemmContext& gemm) {
    loop::Builder& builder = gemm.builder;
    const Tiling& tiling = gemm.tiling;
    widened_ =
        builder.add_scratch(ir::kFloat32, gemm.k_blocking.get_steps_per_block() *
                                              info().widening_factor * tiling.get_panel_width());
    auto widen_step = [&](const Index& k_index, const SymInt& step) {
      builder.emit_for(tiling.get_panel_width() / tiling.lanes, [&](const SymInt& vector) {
        const SymInt column = vector * tiling.lanes + builder.get_lane_index(tiling.lanes);
        const PackedWeights weights(gemm, k_index, column);
        for (int part = 0; part < info().widening_factor; ++part)
          builder.store(*widened_, get_widened_offset(gemm, step, part, column),
                        weights.emit_dequantized(part));
      });
    };
    gemm.k_blocking.for_each_step(builder, gemm.k_block, false, widen_step);
  }

  void emit_widened_step(GemmContext& gemm, const RegisterTile& tile, const Index& k_index,
                         const SymInt& step) const {
    gemm.builder.emit_for(info().widening_factor, [&](const SymInt& part) {
      gemm.emit_fma_step(tile, concatenate(k_index, Index{part}), [&](int vector) {
        return gemm.builder.load(
            *widened_, get_widened_offset(gemm, step, part, gemm.get_lane_columns(vector)));
      });
    });
  }

  void emit_widening_step(GemmContext& gemm, const RegisterTile& tile, const Index& k_index,
                          bool apply_scales) const {
    const auto weights = map(iota_vector(0, gemm.tiling.vectors), [&](int vector) {
      return PackedWeights(gemm, k_index, gemm.get_lane_columns(vector));
    });
    for (int part = 0; part < info().widening_factor; ++part) {
      gemm.emit_fma_step(tile, concatenate(k_index, Index{part}), [&](int i) {
        return apply_scales ? weights[i].emit_dequantized(part) : weights[i].emit_unscaled(part);
      });
    }
  }

  // A single row uses each weight once, so scaling once per quantization group is cheaper.
  void emit_deferred_scaling(GemmContext& gemm, const RegisterTile& tile,
                             int64_t steps_per_scale) const {
    loop::Builder& builder = gemm.builder;
    const RegisterTile unscaled{tile.index, tile.rows, gemm.create_accumulators(1)};
    auto apply_group_scale = [&](const Index& k_index) {
      for (int i = 0; i < gemm.tiling.vectors; ++i) {
        const std::vector operands = {
            builder.read_local(unscaled.accumulators[i]),
            PackedWeights(gemm, k_index, gemm.get_lane_columns(i)).scales(),
            builder.read_local(tile.accumulators[i])};
        builder.write_local(tile.accumulators[i], builder.compute(kMulAdd, operands));
        builder.write_local(unscaled.accumulators[i], gemm.create_zero_vector());
      }
    };
    const SymInt end = min(
        gemm.k_blocking.get_block_start(gemm.k_block)[0] + gemm.k_blocking.get_steps_per_block(),
        gemm.shape.reduction[0]);
    gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
      emit_widening_step(gemm, unscaled, k_index, false);
      builder.emit_if_less(steps_per_scale - 2, floor_mod(k_index[0], steps_per_scale),
                           [&] { apply_group_scale(k_index); });
    });
    builder.emit_if_less(0, floor_mod(end, steps_per_scale), [&] { apply_group_scale({end - 1}); });
  }

  std::optional<loop::BufferId> widened_;  // The current block of the panel, as float32.
};

}  // namespace

std::unique_ptr<Microkernel> create_widening_microkernel(const GemmOperands& operands,
                                                         const CpuTargetInfo& /*machine*/) {
  if (operands.lhs != ir::kFloat32 || operands.rhs == ir::kFloat32) return nullptr;
  const bool widens_in_registers =
      is_provably_less(operands.row_count, kMaxRowsForInRegisterWidening + 1);
  return std::make_unique<WideningMicrokernel>(
      MicrokernelInfo{.widening_factor = operands.get_k_pack_factor(),
                      .instructions_per_update = operands.get_k_pack_factor(),
                      .registers_per_vector = widens_in_registers ? 4 : 1,
                      .prefetches_single_row = true});
}

}  // namespace tensmith::schedule::cpu
