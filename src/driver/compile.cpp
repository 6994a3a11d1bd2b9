#include "driver/compile.h"

#include "driver/pipeline.h"
#include "passes/analysis/row_independence.h"
#include "passes/common/bind_state.h"
#include "passes/common/fold_constants.h"
#include "passes/common/fold_scales.h"
#include "passes/common/merge_projections.h"
#include "passes/common/simplify.h"
#include "passes/planning/choose_layouts.h"
#include "passes/planning/fuse.h"
#include "passes/planning/insert_copies.h"
#include "passes/planning/plan_memory.h"
#include "schedule/schedule.h"

namespace tensmith::driver {
namespace {

schedule::TuningConfig find_tuning_config(const Options& options) {
  const auto it = options.tuning.find(get_tuning_key(options.target));
  return it == options.tuning.end() ? schedule::TuningConfig() : it->second;
}

}  // namespace

std::string get_tuning_key(const Target& target) {
  return fmt::format("{} -num-cores={}", target.text, target.get_thread_count());
}

Report compile(const std::function<ir::Graph()>& import, const Options& options,
               const std::filesystem::path& output) {
  Pipeline pipeline(options);
  pipeline.graph = pipeline.run_pass("import", import);
  if (!options.state.empty()) {
    pipeline.graph = pipeline.run_pass("bind_state", [&] {
      return passes::bind_state(pipeline.graph, options.state, pipeline.states);
    });
  }
  pipeline.has_independent_rows =
      options.mode == Mode::kModel && passes::prove_row_independence(pipeline.graph);
  std::visit(
      [&](const auto& target) {
        run_passes(pipeline, target);
        if (!output.empty()) emit_library(pipeline, target, output);
      },
      options.target.processor);
  pipeline.report.workloads = pipeline.tuning_space.get_tunable_workloads();
  return std::move(pipeline.report);
}

Pipeline::Pipeline(const Options& compile_options)
    : options(compile_options), tuning_space(find_tuning_config(options)) {}

void Pipeline::run_common_passes() {
  if (should_optimize()) {
    rewrite_graph("fold_constants", passes::fold_constants, run_graph, passes::FoldViews::kNo);
    rewrite_graph("simplify_graph", passes::simplify_graph);
    rewrite_with_sensitivity("fold_scales", passes::fold_scales, run_graph);
  }
  rewrite_graph("offload_subgraphs", passes::offload_subgraphs, options.target.backends,
                get_precision_name(options.target.precision), report.placements);
  if (should_optimize()) rewrite_graph("merge_projections", passes::merge_projections);
}

ir::Graph fold_weights(const ir::Graph& graph) {
  return passes::fold_constants(graph, run_graph, passes::FoldViews::kYes);
}

void Pipeline::finalize_constants() {
  // Weights are stored in the requested precision only if they are folded.
  if (should_optimize() || options.weight_dtype || options.target.precision != Precision::kFloat32)
    rewrite_graph("fold_weights", fold_weights);
  if (should_optimize()) rewrite_with_sensitivity("fuse_multiply_adds", passes::fuse_multiply_adds);
}

void Pipeline::plan_and_schedule(const schedule::TargetInfo& target) {
  rewrite_graph("insert_copies", passes::insert_copies);
  dump_latest_ir("graph");
  plan_ = create_plan(graph);
  report.program = schedule_variant(target);
  report.program.states = states;
  dump_latest_ir("loops");
}

ir::Plan Pipeline::create_plan(const ir::Graph& body) {
  const auto fusion = run_pass("fuse_kernels", [&] {
    return passes::fuse_kernels(body, options.opt_level > 0, options.target.is_gpu());
  });
  const auto layouts =
      run_pass("choose_layouts", [&] { return passes::choose_layouts(body, fusion); });
  return {fusion,
          run_pass("plan_memory", [&] { return passes::plan_memory(body, fusion, layouts); })};
}

ir::Program Pipeline::schedule_variant(const schedule::TargetInfo& target) {
  return run_pass("schedule_program", [&] {
    return schedule_program(graph, plan_, std::bind_front(&Pipeline::create_plan, this), target);
  });
}

void Pipeline::record_dump(const std::string& title, const std::string& text) {
  if (options.dump_stages.contains(title)) report.dumps.emplace_back(title, text);
}

void Pipeline::accept_result(const ir::Graph& result) {
  verify(result);
  if (!options.dump_stages.empty()) latest_ir_ = to_string(result);
}

void Pipeline::accept_result(const ir::Fusion& result) {
  if (!options.dump_stages.empty()) latest_ir_ = to_string(result);
}

void Pipeline::accept_result(const ir::Program& result) {
  for (const loop::Kernel& kernel : result.kernels) verify(kernel);
  if (!options.dump_stages.empty()) latest_ir_ = to_string(result);
}

}  // namespace tensmith::driver
