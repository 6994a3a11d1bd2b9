// The properties of each primitive that passes query. The table is in traits.cpp.
#pragma once

#include <string_view>

#include "ir/graph/primitives.h"

namespace tensmith::ir {

enum class KernelRole {
  kNoKernel,     // Its storage is provided, or written by other nodes.
  kHostOp,       // The host executes it between kernel launches.
  kFusible,      // It may be inlined into the kernel of its consumer.
  kHasEpilogue,  // It produces each element in a register, so consumers may be fused into it.
  kCustomLoops,  // It has a dedicated loop structure, and is always the root of its kernel.
};

// The operand elements that one result element reads.
enum class OperandAccess {
  kCustom,     // Fusion has a rule for this primitive, unless it is never part of a kernel.
  kSameIndex,  // Those at the same index.
  kEntire,     // Any element, in dedicated loops.
};

struct PrimitiveTraits {
  std::string_view name;  // In printed IR and kernel names, and for external backends.
  KernelRole role;
  OperandAccess access = OperandAccess::kCustom;
  bool is_foldable = true;           // Constant folding evaluates it if its operands are constant.
  bool is_index_arithmetic = false;  // Computed from indices and sizes, without reading memory.
  bool has_fixed_storage = false;    // It cannot be computed into a part of another node.
  bool needs_materialized_operands = false;
  bool has_preferred_lhs_layout = false;  // Operand 0 should be contiguous in the innermost loop.
};

const PrimitiveTraits& get_traits(const Primitive& primitive);

}  // namespace tensmith::ir
