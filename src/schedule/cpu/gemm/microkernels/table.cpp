#include "schedule/cpu/gemm/microkernel.h"
#include "support/errors.h"

namespace tensmith::schedule::cpu {

// In order of preference.
#define TENSMITH_MICROKERNELS(ROW)           \
  ROW(create_fast_inner_product_microkernel) \
  ROW(create_dot_product_microkernel)        \
  ROW(create_widening_microkernel)           \
  ROW(create_fma_microkernel)

#define TENSMITH_DECLARE(factory) MicrokernelFactory factory;
TENSMITH_MICROKERNELS(TENSMITH_DECLARE)

std::unique_ptr<Microkernel> select_microkernel(const GemmOperands& operands,
                                                const CpuTargetInfo& machine) {
#define TENSMITH_LIST(factory) factory,
  for (MicrokernelFactory* create : {TENSMITH_MICROKERNELS(TENSMITH_LIST)}) {
    if (auto microkernel = create(operands, machine)) return microkernel;
  }
  throw InternalError(fmt::format("no microkernel supports {} x {} -> {}", to_string(operands.lhs),
                                  to_string(operands.rhs), to_string(operands.accumulator)));
}

}  // namespace tensmith::schedule::cpu
