#include "driver/pipeline.h"
#include "passes/common/elide_rounding.h"
#include "passes/common/lower_convolutions.h"
#include "passes/common/select_loop_nests.h"
#include "passes/cpu/fast_inner_product.h"
#include "passes/cpu/match_quantized_matmul.h"
#include "passes/cpu/pack_operands.h"
#include "passes/cpu/pack_vnni.h"
#include "passes/cpu/reduce_precision.h"
#include "passes/cpu/tile_and_fuse.h"
#include "passes/cpu/winograd.h"
#include "schedule/cpu/gemm/cost_model.h"
#include "schedule/cpu/gemm/tiling.h"

namespace tensmith::driver {
namespace {

ir::DType get_quantized_lhs_dtype(const CpuVariant& variant) {
  if (variant.code.architecture == Architecture::kAArch64) return ir::kInt8;
  // AVX2 multiplies bytes only with saturation, but int16 exactly and as fast.
  return variant.code.has_feature("avx2") && !variant.info.has_int8_dot_product ? ir::kInt16
                                                                                : ir::kUInt8;
}

}  // namespace

void run_passes(Pipeline& pipeline, const CpuTarget& target) {
  using namespace passes;         // NOLINT(google-build-using-namespace)
  using namespace schedule::cpu;  // NOLINT(google-build-using-namespace)
  const Options& options = pipeline.options;
  schedule::CpuTargetInfo cpu = target.variants[0].info;
  cpu.tuning_space = &pipeline.tuning_space;
  auto bind_cpu = [&](auto choose) {
    return [&, choose](const ir::Graph& graph, const ir::Node& node) {
      return choose(graph, node, graph.is_tile_body() ? cpu.get_single_core_info() : cpu);
    };
  };
  auto choose_rounded_operands = [&](const ir::Graph& graph, const ir::Node& contraction) {
    if (!is_bfloat16_profitable(graph, contraction, cpu)) return RoundedOperands::kNone;
    return cpu.has_bfloat16_dot_product ? RoundedOperands::kBothOperands
                                        : RoundedOperands::kWeights;
  };
  auto tile_for_l2_cache = [&](const ir::Graph& graph) {
    return tile_and_fuse(
        graph,
        {[&](const auto& unfused) { return estimate_unfused_cycles(unfused, cpu); },
         [&](const auto& body, const auto& grid) { return estimate_tiled_cycles(body, grid, cpu); },
         cpu.l2_bytes * 3 / 2});
  };
  std::vector<ir::DType> fast_gemm_dtypes;
  if (cpu.has_bfloat16_dot_product) fast_gemm_dtypes.push_back(ir::kBFloat16);

  pipeline.rewrite_graph("elide_rounding", elide_rounding, fast_gemm_dtypes);
  pipeline.rewrite_graph("select_loop_nests", select_loop_nests, /*is_gpu*/ false);
  // Backends receive contractions in the model's original dtypes.
  if (pipeline.should_optimize() && options.target.backends.empty()) {
    const DotProductSupport dot_products{get_quantized_lhs_dtype(target.variants[0]),
                                         cpu.has_bfloat16_dot_product};
    pipeline.rewrite_graph("match_quantized_matmul", match_quantized_matmul, dot_products,
                           !options.weight_dtype);
    pipeline.report.unquantized_nodes = find_unquantized_contractions(pipeline.graph);
  }
  pipeline.run_common_passes();
  // The requested precision applies at every optimization level.
  if (options.weight_dtype)
    pipeline.rewrite_graph("quantize_weights", quantize_weights, *options.weight_dtype);
  if (options.target.precision == Precision::kBFloat16)
    pipeline.rewrite_graph("round_to_bfloat16", round_to_bfloat16, choose_rounded_operands);
  if (pipeline.should_optimize()) {
    pipeline.tuning_space.find_workloads(pipeline.graph);
    pipeline.rewrite_graph("tile_and_fuse", tile_for_l2_cache);
    pipeline.rewrite_with_sensitivity("apply_winograd", apply_winograd,
                                      bind_cpu(choose_winograd_tile), run_graph);
  }
  pipeline.rewrite_graph("lower_convolutions", lower_convolutions);
  if (pipeline.should_optimize()) {
    pipeline.rewrite_with_sensitivity("apply_fast_inner_product", apply_fast_inner_product,
                                      bind_cpu(choose_fip_tile_rows), run_graph);
  }
  pipeline.rewrite_graph("pack_vnni", pack_vnni);
  pipeline.rewrite_graph("pack_operands", pack_operands, bind_cpu(choose_panel_width));
  pipeline.finalize_constants();
  pipeline.plan_and_schedule(cpu);
}

}  // namespace tensmith::driver
