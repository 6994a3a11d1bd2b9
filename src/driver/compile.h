// The compiler, from a graph to a library.
#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "driver/targets.h"
#include "ir/graph/input_rules.h"
#include "ir/program/program.h"
#include "passes/common/offload.h"
#include "schedule/common/tuning_space.h"

namespace tensmith::driver {

// Constant folding compiles a subgraph to run it once in this process. That skips every optimizing
// graph pass, and so does not recurse.
enum class Mode { kModel, kConstantFolding };

struct Options {
  Target target;
  // Level 0 disables simplification, fusion and all constant folding that a lower precision does
  // not need. The other levels are equivalent.
  int opt_level = 3;
  Mode mode = Mode::kModel;
  std::optional<ir::DType> weight_dtype;               // For weight quantization.
  std::map<std::string, std::string> state;            // Output name by input name.
  std::map<std::string, ir::Constant> initial_states;  // By input name, where not zeros.
  std::map<std::string, int64_t> input_layouts;  // By input name, a TensmithLayoutRequirement.
  const ir::InputRules* input_rules = nullptr;   // Read after `import` has run.
  std::string name = "default";
  std::vector<std::string> link_command;
  // The stages to dump: "graph", "loops", "llvm", "assembly", "before:PASS" and "after:PASS"; for a
  // GPU, also "source" and "registers".
  std::set<std::string> dump_stages;
  std::map<std::string, schedule::TuningConfig> tuning;  // By get_tuning_key.
};

struct Report {
  ir::Program program;
  std::vector<std::pair<std::string, double>> pass_seconds;
  std::vector<std::pair<std::string, std::string>> dumps;
  std::vector<schedule::Workload> workloads;
  passes::Placements placements;
  // A quantized model's contractions that run in float.
  std::vector<std::string> unquantized_nodes;
};

// Tuning records are valid for one target and one thread count.
std::string get_tuning_key(const Target& target);

// Writes the library to `output`, with temporary files in the same directory. An empty `output`
// skips code generation.
Report compile(const std::function<ir::Graph()>& import, const Options& options,
               const std::filesystem::path& output);

// Compiles `graph` for the host and runs it once, for constant folding.
std::vector<ir::Constant> run_graph(const ir::Graph& graph,
                                    const std::vector<ir::Constant>& inputs);

}  // namespace tensmith::driver
