#include "driver/pipeline.h"
#include "passes/common/elide_rounding.h"
#include "passes/common/lower_convolutions.h"
#include "passes/common/select_loop_nests.h"
#include "passes/gpu/fuse_attention.h"
#include "passes/gpu/low_precision.h"
#include "passes/gpu/split_reductions.h"

namespace tensmith::driver {

void run_passes(Pipeline& pipeline, const GpuTarget& target) {
  using namespace passes;  // NOLINT(google-build-using-namespace)
  const schedule::gpu::GpuTargetInfo& gpu = target.info;
  const std::vector<ir::DType> fast_gemm_dtypes = {ir::kFloat16, ir::kBFloat16};
  const LowPrecisionOptions low_precision{gpu.gemm_dtype, gpu.has_tensor_cores, gpu.allows_tf32};

  pipeline.rewrite_graph("elide_rounding", elide_rounding, fast_gemm_dtypes);
  pipeline.rewrite_graph("select_loop_nests", select_loop_nests, /*is_gpu*/ true);
  pipeline.run_common_passes();
  pipeline.rewrite_graph("lower_convolutions", lower_convolutions);
  pipeline.rewrite_graph("split_reductions", split_reductions);
  pipeline.finalize_constants();
  // The requested precision applies at every optimization level.
  if (pipeline.should_optimize() || pipeline.options.target.precision != Precision::kFloat32)
    pipeline.rewrite_graph("lower_to_low_precision", lower_to_low_precision, low_precision,
                           run_graph);
  if (pipeline.should_optimize())
    pipeline.rewrite_graph("fuse_attention", fuse_attention, gpu.get_max_head_dim());
  pipeline.plan_and_schedule(gpu);
}

}  // namespace tensmith::driver
