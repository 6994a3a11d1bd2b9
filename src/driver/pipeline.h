// The state and the stages that the device families' pipelines share.
#pragma once

#include <chrono>

#include "driver/compile.h"
#include "ir/program/plan.h"
#include "passes/analysis/rounding_sensitivity.h"
#include "support/cancellation.h"
#include "support/errors.h"

namespace tensmith::driver {

class Pipeline {
 public:
  explicit Pipeline(const Options& compile_options);

  // Times the pass, dumps the IR around it on request, and verifies its result. `name` is that of
  // the pass's function, whose comment the reference manual shows.
  template <typename Pass>
  auto run_pass(const std::string& name, Pass pass) {
    throw_if_cancelled();
    dump_latest_ir("before:" + name);
    const auto start = std::chrono::steady_clock::now();
    try {
      auto result = pass();
      report.pass_seconds.emplace_back(
          name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      accept_result(result);
      dump_latest_ir("after:" + name);
      return result;
    } catch (const std::logic_error& error) {
      throw InternalError(
          fmt::format("internal compiler error in pass {}: {}", name, error.what()));
    }
  }
  // Runs `pass(graph, arguments...)` on the graph and on each body in it.
  void rewrite_graph(const char* name, auto pass, auto&&... arguments) {
    auto rewrite = [&](const ir::Graph& body) { return pass(body, arguments...); };
    graph = run_pass(name, [&] { return apply_recursively(graph, rewrite); });
  }
  // Likewise, for `pass(graph, rounding_sensitivity, arguments...)`.
  void rewrite_with_sensitivity(const char* name, auto pass, auto&&... arguments) {
    auto rewrite = [&](const ir::Graph& body, const passes::RoundingSensitivity& is_sensitive) {
      return pass(body, is_sensitive, arguments...);
    };
    graph = run_pass(name, [&] { return passes::apply_with_sensitivity(graph, rewrite); });
  }

  bool should_optimize() const { return options.opt_level > 0 && options.mode == Mode::kModel; }
  // Simplifies the graph and offloads subgraphs, before any algorithm is selected.
  void run_common_passes();
  // Computes the weights in their final dtype and layout, and forms multiply-adds.
  void finalize_constants();
  // Plans the final graph, and schedules it into `report.program`.
  void plan_and_schedule(const schedule::TargetInfo& target);
  // Needs: plan_and_schedule has run.
  ir::Program schedule_variant(const schedule::TargetInfo& target);
  void record_dump(const std::string& title, const std::string& text);

  const Options& options;
  schedule::TuningSpace tuning_space;
  ir::Graph graph;
  bool has_independent_rows = false;
  std::vector<ir::StateBinding> states;
  Report report;

 private:
  ir::Plan create_plan(const ir::Graph& body);
  void dump_latest_ir(const std::string& title) { record_dump(title, latest_ir_); }
  void accept_result(const auto& /*not_ir*/) {}
  void accept_result(const ir::Graph& result);
  void accept_result(const ir::Fusion& result);
  void accept_result(const ir::Program& result);

  ir::Plan plan_;
  std::string latest_ir_;
};

// Folds constants and their views, which copies each weight once into its final layout.
ir::Graph fold_weights(const ir::Graph& graph);

// A device family's passes, from the imported graph to `pipeline.report.program`.
void run_passes(Pipeline& pipeline, const CpuTarget& target);
void run_passes(Pipeline& pipeline, const GpuTarget& target);

void emit_library(Pipeline& pipeline, const CpuTarget& target, const std::filesystem::path& output);
void emit_library(Pipeline& pipeline, const GpuTarget& target, const std::filesystem::path& output);

}  // namespace tensmith::driver
