// Winograd's inner-product algorithm, which moves a third of the work to the addition pipes.
#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {
namespace {

using Encoding = ir::FastInnerProductEncoding;
using enum ir::ScalarOp;

constexpr double kPeakSpeedup = 1.5;
// Both operands stream sequentially from L2.
constexpr int64_t kKBlockBytes = int64_t{150} * 1024;

// For CPUs without separate addition pipes, which share the packed operands.
class FallbackMicrokernel final : public Microkernel {
 public:
  using Microkernel::Microkernel;

  void emit_tile(GemmContext& gemm, const RegisterTile& tile) override {
    gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
      for (int part = 0; part < Encoding::kStepSize; ++part)
        gemm.emit_fma_step(tile, concatenate(k_index, Index{part}));
    });
  }
};

class FastInnerProductMicrokernel final : public Microkernel {
 public:
  using Microkernel::Microkernel;

  void emit_tile(GemmContext& gemm, const RegisterTile& tile) override {
    loop::Builder& builder = gemm.builder;
    const auto row_terms = map(tile.rows, [&](const Index& row) {
      return gemm.emitter.emit_element(gemm.node.operands[Encoding::kRowTermsOperand], row, {});
    });
    const Value total =
        std::accumulate(row_terms.begin() + 1, row_terms.end(), row_terms[0],
                        [&](Value a, Value b) { return builder.compute(kAdd, {a, b}); });
    auto emit_fast_loop = [&] {
      builder.emit_if_less(gemm.k_block, 1,
                           [&] { initialize_with_corrections(gemm, tile, row_terms); });
      gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
        emit_step(gemm, tile, k_index);
      });
    };
    builder.emit_if(builder.compute(kEqual, {total, total}), emit_fast_loop, [&] {
      gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
        builder.emit_for(Encoding::kStepSize, [&](const SymInt& part) {
          gemm.emit_fma_step(tile, concatenate(k_index, Index{part}));
        });
      });
    });
  }

 private:
  static void initialize_with_corrections(GemmContext& gemm, const RegisterTile& tile,
                                          const std::vector<Value>& row_terms) {
    loop::Builder& builder = gemm.builder;
    const Tiling& tiling = gemm.tiling;
    for (int vector = 0; vector < tiling.vectors; ++vector) {
      const SymInt start = gemm.panel * tiling.get_panel_width() + gemm.get_vector_start(vector);
      const Value column_terms = gemm.emitter.emit_element(
          gemm.node.operands[Encoding::kColumnTermsOperand],
          {start + builder.get_lane_index(tiling.lanes)},
          {builder.emit_prefix_mask(gemm.shape.columns - start, tiling.lanes)});
      const Value negated = builder.compute(kNeg, {column_terms});
      for (size_t row = 0; row < tile.rows.size(); ++row) {
        builder.write_local(tile.accumulators[row * tiling.vectors + vector],
                            builder.compute(kSub, {negated, row_terms[row]}));
      }
    }
  }

  static void emit_step(GemmContext& gemm, const RegisterTile& tile, const Index& step) {
    const auto parts = map(iota_vector(0, Encoding::kStepSize),
                           [&](int part) { return concatenate(step, Index{part}); });
    gemm.emit_outer_product(
        tile,
        [&](const Index& row) {
          return map(parts, [&](const Index& k_index) { return gemm.broadcast_lhs(row, k_index); });
        },
        [&](int vector) {
          return map(parts, [&](const Index& k_index) { return gemm.load_rhs(k_index, vector); });
        },
        [&](Value accumulator, const std::vector<Value>& lhs, const std::vector<Value>& rhs) {
          return gemm.builder.fast_inner_product_step(accumulator, lhs, rhs);
        });
  }
};

}  // namespace

std::unique_ptr<Microkernel> create_fast_inner_product_microkernel(const GemmOperands& operands,
                                                                   const CpuTargetInfo& machine) {
  if (!std::holds_alternative<Encoding>(operands.encoding)) return nullptr;
  MicrokernelInfo info{.k_block_bytes = kKBlockBytes, .panel_rows_per_step = Encoding::kStepSize};
  if (!machine.has_separate_add_pipes) return std::make_unique<FallbackMicrokernel>(info);
  info.registers_per_vector = Encoding::kStepSize;
  info.temporary_register_count = Encoding::kStepSize + 2;  // The lhs elements and two sums.
  info.peak_speedup = kPeakSpeedup;
  info.requires_interleaved_rows = true;
  return std::make_unique<FastInnerProductMicrokernel>(info);
}

double get_peak_speedup(const ir::Node& contraction) {
  return contraction.as<ir::Contraction>()->is_encoded_as<Encoding>() ? kPeakSpeedup : 1;
}

}  // namespace tensmith::schedule::cpu
