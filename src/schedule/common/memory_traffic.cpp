#include "schedule/common/memory_traffic.h"

#include "support/containers.h"

namespace tensmith::schedule {
namespace {

ir::Index collect_loop_variables(const ir::Index& index) {
  ir::Index variables;
  for (const ir::SymInt& axis : index) {
    for_each_variable(axis, [&](const ir::AtomPtr& atom) {
      if (atom->extent && !contains(variables, ir::SymInt(atom))) variables.emplace_back(atom);
    });
  }
  return variables;
}

template <typename Primitive>
bool has_primitive(const ir::Graph& graph, const ir::FusionGroup& group) {
  return std::ranges::any_of(group.members,
                             [&](ir::NodeId id) { return graph[id].is<Primitive>(); });
}

}  // namespace

MemoryTraffic compute_memory_traffic(const ir::Graph& graph, const ir::FusionGroup& group) {
  ir::Index loops = group.variables;
  for (const auto& [node, variables] : group.inner_variables) loops = concatenate(loops, variables);
  const ir::SymInt written = get_element_count(group.extents);

  std::map<ir::NodeId, ir::SymInt> read;
  for (const auto& [id, index] : group.reads) {
    const ir::Index variables = collect_loop_variables(index);
    if (variables.empty() &&
        has_primitive<ir::Contraction>(graph, group)) {  // NOLINT(bugprone-branch-clone)
      read[id] += get_element_count(graph[id].shape());  // Packed panels are read without an index.
    } else if (std::ranges::all_of(variables, [&](const auto& v) { return contains(loops, v); })) {
      read[id] +=
          get_element_count(map(variables, [](const auto& v) { return *v.as_atom()->extent; }));
    } else if (has_primitive<ir::Gather>(graph, group)) {
      read[id] += written;
    } else if (!has_primitive<ir::WinogradOutput>(graph,
                                                  group)) {  // Only its fallback reads these.
      read[id] += get_element_count(graph[id].shape());
    }
  }
  MemoryTraffic traffic{.data_bytes = written * graph[group.root].type.dtype.get_byte_size()};
  for (const auto& [id, count] : read) {
    const ir::Node& node = graph[id];
    (node.is<ir::Constant>() ? traffic.weight_bytes : traffic.data_bytes) +=
        min(count, get_element_count(node.shape())) * node.type.dtype.get_byte_size();
  }
  return traffic;
}

}  // namespace tensmith::schedule
