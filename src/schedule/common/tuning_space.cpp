#include "schedule/common/tuning_space.h"

#include "support/errors.h"

namespace tensmith::schedule {
namespace {

std::string format_extents(const ir::Shape& shape) {
  return join(shape, "x", [](const ir::SymInt& extent) {
    return extent.is_constant() || extent.as_atom() != nullptr ? to_string(extent)
                                                               : "(" + to_string(extent) + ")";
  });
}

std::string format_unless_all_ones(const char* title, const std::vector<int64_t>& steps) {
  if (std::ranges::all_of(steps, [](int64_t step) { return step == 1; })) return "";
  return fmt::format(" {} {}", title, format_extents({steps.begin(), steps.end()}));
}

struct ContractionCollector {
  std::vector<std::string> source_nodes;
  std::map<std::string, std::vector<std::string>> names_by_source_node;

  void add_graph(const ir::Graph& graph) {
    const std::vector<bool> live = graph.compute_live_nodes();
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      const ir::Node& node = graph[id];
      if (!live[id]) continue;
      if (const auto* control = node.as<ir::ControlFlow>()) {
        for (const auto& body : control->bodies) add_graph(*body);
      } else if (node.is<ir::Convolution>() || node.is<ir::Contraction>()) {
        std::vector<std::string>& names = names_by_source_node[node.source_node];
        if (names.empty()) source_nodes.push_back(node.source_node);
        const std::string name = to_string(graph[node.operands[1]].type.dtype) + " " +
                                 format_contraction_name(graph, node);
        if (!contains(names, name)) names.push_back(name);
      }
    }
  }
};

}  // namespace

std::string format_contraction_name(const ir::Graph& graph, const ir::Node& contraction) {
  if (const auto* attrs = contraction.as<ir::Convolution>()) {
    return fmt::format("conv {} by {}{}{}", format_extents(graph[contraction.operands[0]].shape()),
                       format_extents(graph[contraction.operands[1]].shape()),
                       format_unless_all_ones("stride", attrs->strides),
                       format_unless_all_ones("dilation", attrs->dilations));
  }
  const ir::ContractionShape shape = get_contraction_shape(graph, contraction);
  const ir::SymInt batch = get_element_count(shape.batch);
  return fmt::format(
      "{} {}{}",
      contraction.as<ir::Contraction>()->is_encoded_as<ir::FastInnerProductEncoding>() ? "paired"
                                                                                       : "matmul",
      batch == 1 ? "" : format_extents({batch}) + " of ",
      format_extents(
          {get_element_count(shape.rows), get_element_count(shape.reduction), shape.columns}));
}

void TuningSpace::find_workloads(const ir::Graph& graph) {
  ContractionCollector collector;
  collector.add_graph(graph);
  std::map<std::string, size_t> by_name;
  for (const std::string& source_node : collector.source_nodes) {
    const auto [entry, is_new] =
        by_name.emplace(join(collector.names_by_source_node[source_node], ", "), workloads_.size());
    if (is_new) workloads_.push_back({.name = entry->first});
    workloads_[entry->second].source_nodes.push_back(source_node);
    workload_by_source_node_[source_node] = entry->second;
  }
}

size_t TuningSpace::select_candidate(const ir::Node& node, const std::string& knob,
                                     std::vector<std::string> ranked_names) {
  const auto it = workload_by_source_node_.find(node.source_node);
  if (it == workload_by_source_node_.end() || ranked_names.size() < 2) return 0;
  const std::lock_guard lock(mutex_);
  Workload& workload = workloads_[it->second];
  const auto configured = std::ranges::find(ranked_names, config_[workload.name][knob]);
  const size_t selected_index =
      configured == ranked_names.end() ? 0 : configured - ranked_names.begin();
  if (std::ranges::find(workload.decisions, knob, &KnobDecision::knob) ==
      workload.decisions.end()) {
    std::string name = ranked_names[selected_index];
    workload.decisions.push_back({knob, std::move(ranked_names), std::move(name)});
  }
  return selected_index;
}

std::vector<Workload> TuningSpace::get_tunable_workloads() const {
  std::vector<Workload> tunable = workloads_;
  std::erase_if(tunable, [](const Workload& workload) { return workload.decisions.empty(); });
  return tunable;
}

}  // namespace tensmith::schedule
