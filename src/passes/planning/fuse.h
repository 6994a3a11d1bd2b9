#pragma once

#include "ir/program/plan.h"

namespace tensmith::passes {

// Operator fusion: decides which values are materialized, and inlines the rest into their
// consumers. A contraction fuses subsequent elementwise ops as its epilogue. Reductions over the
// same rows fuse with their consumers, so any decomposition of softmax or normalization becomes one
// kernel. If `enable_fusion` is false, only views are inlined. With `use_shared_memory_staging`
// (GPU), contractions load both operands by tile, through views, pads and upcasts.
// Needs: pack_operands and insert_copies.
[[nodiscard]] ir::Fusion fuse_kernels(const ir::Graph& graph, bool enable_fusion,
                                      bool use_shared_memory_staging = false);

}  // namespace tensmith::passes
