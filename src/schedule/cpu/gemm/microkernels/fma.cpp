// Each K step loads one row of the panel and broadcasts one lhs element per row.
#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {
namespace {

class FmaMicrokernel final : public Microkernel {
  void emit_tile(GemmContext& gemm, const RegisterTile& tile) override {
    gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
      gemm.emit_fma_step(tile, k_index);
    });
  }
};

}  // namespace

std::unique_ptr<Microkernel> create_fma_microkernel(const GemmOperands& operands,
                                                    const CpuTargetInfo& /*machine*/) {
  return operands.rhs == operands.accumulator ? std::make_unique<FmaMicrokernel>() : nullptr;
}

}  // namespace tensmith::schedule::cpu
