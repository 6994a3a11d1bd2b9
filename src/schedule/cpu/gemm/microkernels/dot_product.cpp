// Int8, int16 or bfloat16 operands: each update is a dot product of two packed 32-bit words.
#include "schedule/cpu/gemm/microkernel.h"

namespace tensmith::schedule::cpu {
namespace {

class DotProductMicrokernel final : public Microkernel {
 public:
  using Microkernel::Microkernel;

  void emit_tile(GemmContext& gemm, const RegisterTile& tile) override {
    const int k_pack_factor = gemm.node.as<ir::Contraction>()->get_k_pack_factor();
    gemm.for_each_k_step(tile, [&](const Index& k_index, const SymInt& /*step*/) {
      auto load_lhs_word = [&](const Index& row) {
        const Index lanes = {gemm.builder.get_lane_index(k_pack_factor)};
        return gemm.emitter.emit_element(gemm.node.operands[0], concatenate(row, k_index, lanes),
                                         {});
      };
      gemm.emit_outer_product(
          tile, load_lhs_word, [&](int vector) { return gemm.load_rhs(k_index, vector); },
          [&](Value accumulator, Value lhs, Value rhs) {
            return gemm.builder.dot(accumulator, lhs, rhs);
          });
    });
  }
};

}  // namespace

std::unique_ptr<Microkernel> create_dot_product_microkernel(const GemmOperands& operands,
                                                            const CpuTargetInfo& machine) {
  if (operands.lhs == operands.accumulator) return nullptr;
  MicrokernelInfo info;
  if (operands.lhs == ir::kInt16) {
    info.temporary_register_count = 2;
  } else if (!(operands.lhs.is_float() ? machine.has_bfloat16_dot_product
                                       : machine.has_int8_dot_product)) {
    // The code generator emulates the instruction.
    info.instructions_per_update = operands.get_k_pack_factor();
    info.registers_per_vector = 3;
  }
  return std::make_unique<DotProductMicrokernel>(info);
}

}  // namespace tensmith::schedule::cpu
