// The interface between autotuning and the cost models. A cost model lists a node's valid
// candidates with their costs, and choose_candidate selects the cheapest or the one named in a
// tuning record. A record can only select from that list, so no record can produce incorrect code.
#pragma once

#include <map>
#include <mutex>

#include "ir/graph/graph.h"
#include "support/containers.h"
#include "target/cpu_target_info.h"

namespace tensmith::schedule {

template <typename T>
struct Candidate {
  T value;
  std::string name;  // Stored in tuning records, so it must be stable.
  double cycles;     // HUGE_VAL if only tuning tries it. Ties keep their order.
};

// The selected candidate's name, by workload and then by knob.
using TuningConfig = std::map<std::string, std::map<std::string, std::string>>;

struct KnobDecision {
  std::string knob;
  std::vector<std::string> candidates;  // Cheapest first.
  std::string selected;
};

// Source nodes that compute identical contractions and are tuned together.
struct Workload {
  std::vector<std::string> source_nodes;
  std::string name;
  std::vector<KnobDecision> decisions;  // In decision order.
};

class TuningSpace {
 public:
  explicit TuningSpace(TuningConfig config) : config_(std::move(config)) {}

  // Names the workloads after the contractions in `graph`. Call this before selecting algorithms,
  // so that the names do not depend on the tuning config.
  void find_workloads(const ir::Graph& graph);
  // Returns an index into `ranked_names`.
  size_t select_candidate(const ir::Node& node, const std::string& knob,
                          std::vector<std::string> ranked_names);
  // The workloads that have at least one knob, in model order.
  std::vector<Workload> get_tunable_workloads() const;

 private:
  TuningConfig config_;
  std::vector<Workload> workloads_;
  std::map<std::string, size_t> workload_by_source_node_;
  std::mutex mutex_;
};

// A source node can lower to several contractions, so a knob's name includes this one.
std::string format_contraction_name(const ir::Graph& graph, const ir::Node& contraction);

template <typename T>
T choose_candidate(const CpuTargetInfo& machine, const ir::Node& node, const std::string& knob,
                   std::vector<Candidate<T>> candidates) {
  std::ranges::stable_sort(candidates, {}, &Candidate<T>::cycles);
  if (machine.tuning_space == nullptr) return candidates.front().value;
  auto names = map(candidates, [](const Candidate<T>& candidate) { return candidate.name; });
  return candidates[machine.tuning_space->select_candidate(node, knob, std::move(names))].value;
}

}  // namespace tensmith::schedule
