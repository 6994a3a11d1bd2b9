#include "schedule/schedule.h"

#include <unordered_map>

#include "ir/graph/external_results.h"
#include "schedule/common/memory_traffic.h"
#include "schedule/cpu/gemm/microkernel.h"
#include "schedule/cpu/kernels.h"
#include "schedule/gpu/kernels.h"
#include "schedule/user/nest_kernel.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::schedule {
namespace {

std::string get_contraction_kind_name(const ir::Contraction& attrs) {
  const std::string kind = attrs.is_depthwise                                    ? "depthwise"
                           : attrs.is_encoded_as<ir::FastInnerProductEncoding>() ? "paired"
                           : attrs.reduction_rank > 1                            ? "conv"
                                                                                 : "matmul";
  return attrs.get_packed_dtype() ? kind + "_" + to_string(*attrs.get_packed_dtype()) : kind;
}

std::vector<NodeId> get_live_node_ids(const ir::Graph& graph) {
  std::vector<NodeId> nodes = iota_vector(0, graph.size());
  std::erase_if(nodes, [live = graph.compute_live_nodes()](NodeId id) { return !live[id]; });
  return nodes;
}

std::string format_stage_names(const ir::Graph& body) {
  std::vector<std::string> stages;
  for (const NodeId id : get_live_node_ids(body)) {
    const ir::Node& node = body[id];
    if (const auto* attrs = node.as<ir::Contraction>()) {
      stages.push_back(body[node.operands[0]].is<ir::WinogradInput>()
                           ? "winograd"
                           : get_contraction_kind_name(*attrs));
    } else if (node.is<ir::Reduce>() && (stages.empty() || stages.back() != "reduce")) {
      stages.emplace_back("reduce");
    }
  }
  return join(stages, "_");
}

// Uses only primitive names, so that strings from the model never become identifiers.
std::string create_kernel_name(const ir::Graph& graph, const ir::FusionGroup& group) {
  constexpr size_t kMaxNameParts = 4;
  std::vector<std::string> words;
  if (const auto* region = graph[group.root].as<ir::TiledRegion>())
    return "blocks_of_" + format_stage_names(*region->body);
  const auto* attrs =
      group.epilogue.empty() ? nullptr : graph[group.epilogue[0].node].as<ir::Contraction>();
  if (attrs != nullptr) words.push_back(get_contraction_kind_name(*attrs));
  for (const NodeId id : group.members) {
    const ir::Node& node = graph[id];
    const std::string word(get_primitive_name(node));
    const bool is_significant = !node.is_unpadded_view() && !node.is<ir::Contraction>();
    if (is_significant && !contains(words, word) && words.size() < kMaxNameParts)
      words.push_back(word);
  }
  return words.empty() ? "copy" : join(words, "_");
}

std::vector<std::string> collect_source_nodes(const ir::Graph& graph,
                                              const std::vector<NodeId>& members) {
  std::vector<std::string> source_nodes;
  for (const NodeId id : members) {
    const ir::Node& node = graph[id];
    if (const auto* region = node.as<ir::TiledRegion>())
      return collect_source_nodes(*region->body, get_live_node_ids(*region->body));
    const bool is_compute_node = !node.operands.empty() && !node.is_unpadded_view();
    if ((is_compute_node || id == members.back()) && !contains(source_nodes, node.source_node))
      source_nodes.push_back(node.source_node);
  }
  return source_nodes;
}

// The largest among the stages of a tiled region, so that the roofline remains a lower bound.
double compute_peak_speedup(const ir::Graph& graph, const std::vector<NodeId>& members) {
  double speedup = 1;
  for (const NodeId id : members) {
    if (const auto* region = graph[id].as<ir::TiledRegion>())
      return compute_peak_speedup(*region->body, get_live_node_ids(*region->body));
    if (graph[id].is<ir::Contraction>())
      speedup = std::max(speedup, cpu::get_peak_speedup(graph[id]));
  }
  return speedup;
}

std::string format_argument_shapes(const ir::Graph& graph, const ir::FusionGroup& group) {
  std::vector<NodeId> nodes;
  for (const ir::ElementRef& read : group.reads) {
    if (!contains(nodes, read.node)) nodes.insert(nodes.begin(), read.node);
  }
  nodes.push_back(group.root);
  return join(nodes, ", ", [&](NodeId id) { return to_string(graph[id].type); });
}

bool is_input_to_output_copy(const ir::Graph& graph, const ir::FusionGroup& group,
                             const ir::MemoryPlan& memory) {
  const ir::Node& root = graph[group.root];
  if (!root.is(ir::ScalarOp::kCopy) || !graph[root.operands[0]].is<ir::Input>()) return false;
  const ir::Storage& to = *memory.storage[group.root];
  return to.start.space == ir::Pointer::Space::kOutput &&
         to.strides == memory.storage[root.operands[0]]->strides;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const Planner& plan_body, const TargetInfo& target)
      : plan_body_(plan_body), target_(target) {}

  ir::Program build_program(const ir::Graph& graph, const ir::Plan& plan) && {
    program_.main = build_routine(graph, plan);
    for (const ir::NamedType& input : program_.main.inputs) {
      for (const SymInt& extent : input.type.shape) {
        if (!extent.is_constant() && !contains(program_.sizes, extent))
          program_.sizes.push_back(extent);
      }
    }
    return std::move(program_);
  }

 private:
  ir::Routine build_routine(const ir::Graph& graph, ir::Plan plan) {
    append_weights(plan.memory);
    auto get_named_type = [&](const ir::NamedNode& port) {
      return ir::NamedType{port.name, graph[port.node].type};
    };
    ir::Routine routine{map(graph.inputs(), get_named_type), map(graph.outputs(), get_named_type)};
    auto pending_actions = collect_setup_actions(graph, plan.memory);
    routine.actions = std::move(pending_actions[-1]);
    for (const ir::FusionGroup& group : plan.fusion.groups) {
      if (graph[group.root].is_host_op()) {
        routine.actions.push_back(build_host_action(graph, graph[group.root], plan.memory));
        std::ranges::move(pending_actions[group.root], std::back_inserter(routine.actions));
      } else if (graph[group.root].is<ir::External>()) {
        routine.actions.emplace_back(build_external_launch(graph, group, plan.memory));
      } else if (get_element_count(group.extents) != 0) {
        routine.actions.emplace_back(build_kernel_launch(graph, group, plan.memory));
      }
    }
    return routine;
  }

  void append_weights(ir::MemoryPlan& memory) {
    constexpr int64_t kAlignment = 64;
    const int64_t start =
        ir::ceil_div(program_.get_weight_bytes(), kAlignment).value() * kAlignment;
    for (const auto& [offset, constant] : memory.weights)
      program_.weights.push_back({start + offset, constant});
    for (auto& storage : memory.storage) {
      if (storage && storage->start.space == ir::Pointer::Space::kWeights)
        storage->start.byte_offset += start;
    }
  }

  // Shape assertions and allocations, keyed by the node after which their sizes are known.
  static std::map<NodeId, std::vector<ir::Action>> collect_setup_actions(
      const ir::Graph& graph, const ir::MemoryPlan& memory) {
    const ir::BindingOrder bindings(graph);
    std::map<NodeId, std::vector<ir::Action>> actions;
    for (const ir::ShapeAssert& assertion : graph.shape_asserts()) {
      actions[bindings.find_last_binding({assertion.residual})].emplace_back(assertion);
    }
    for (const auto& [after, definitions, bytes] : memory.workspaces) {
      actions[after].insert(actions[after].end(), definitions.begin(), definitions.end());
      actions[after].emplace_back(ir::AllocateWorkspace{bytes});
    }
    for (int port = 0; port < std::ssize(graph.outputs()); ++port) {
      actions[bindings.find_last_binding(graph[graph.outputs()[port].node].shape())].emplace_back(
          ir::AllocateOutput{port});
    }
    return actions;
  }

  ir::Action build_host_action(const ir::Graph& graph, const ir::Node& node,
                               const ir::MemoryPlan& memory) {
    auto get_start_pointer = [&](NodeId id) { return memory.storage[id]->start; };
    if (const auto* measure = node.as<ir::BindSymbolicSize>()) {
      if (!is_symbolic_size_alias(graph, node))
        return ir::ReadSize{measure->variable, get_start_pointer(node.operands[0])};
      return ir::SizeDefinition{measure->variable,
                                graph[node.operands[0]].as<ir::Sizes>()->values[0]};
    }
    ir::RunControl run{
        .control = *node.as<ir::ControlFlow>(),
        .source_node = node.source_node,
        .operands = map(node.operands, get_start_pointer),
        .operand_types = map(node.operands, [&](NodeId id) { return graph[id].type; })};
    for (const auto& body : run.control.bodies)
      run.bodies.push_back(build_routine(*body, plan_body_(*body)));
    return run;
  }

  KernelCost emit_kernel(ElementEmitter& emitter, const ir::MemoryPlan& memory) {
    if (const auto* gpu_info = std::get_if<gpu::GpuTargetInfo>(&target_))
      return {gpu::emit_kernel(emitter, memory, *gpu_info)};
    const auto& cpu_info = std::get<CpuTargetInfo>(target_);
    if (is_nest(emitter.graph(), emitter.group())) return emit_nest(emitter, target_);
    const auto* region = emitter.graph()[emitter.group().root].as<ir::TiledRegion>();
    if (region == nullptr) return cpu::emit_group(emitter, cpu_info);
    ir::Plan plan = plan_body_(*region->body);
    append_weights(plan.memory);
    return cpu::emit_tiled_region(emitter, std::move(plan), cpu_info);
  }

  ir::Launch build_external_launch(const ir::Graph& graph, const ir::FusionGroup& group,
                                   const ir::MemoryPlan& memory) {
    // High enough that the runtime does not treat the call as short-running.
    constexpr int64_t kUnknownCycles = 1'000'000;
    const ir::Node& node = graph[group.root];
    const ir::External& op = *node.as<ir::External>();
    ir::Step step{.kernel = static_cast<int>(program_.kernels.size()),
                  .task_count = 1,
                  .cost = kUnknownCycles,
                  .source_nodes = op.is_custom_op ? std::vector{node.source_node} : op.source_nodes,
                  .argument_shapes = format_argument_shapes(graph, group)};
    ir::ExternalCall& call = step.external.emplace(ir::ExternalCall{op});
    for (const NodeId id : concatenate(node.operands, get_result_nodes(graph, group.root))) {
      step.sizes = concatenate(step.sizes, call.tensors.emplace_back(graph[id].type).shape);
      step.pointers.push_back(memory.storage[id]->start);
    }
    std::string name = fmt::format("{}_{}", op.backend, step.kernel);
    // A custom op's name consists of identifiers separated by "." and one "::".
    if (op.is_custom_op) name.replace(name.find("::"), 2, "_");
    std::ranges::replace(name, '.', '_');
    program_.kernels.push_back({.name = std::move(name)});
    program_.steps.push_back(std::move(step));
    return {static_cast<int>(program_.steps.size() - 1)};
  }

  ir::Launch build_kernel_launch(const ir::Graph& graph, const ir::FusionGroup& group,
                                 const ir::MemoryPlan& memory) {
    throw_if_cancelled();
    ElementEmitter emitter(graph, group, memory);
    const KernelCost cost = emit_kernel(emitter, memory);
    loop::Kernel kernel = std::move(emitter.builder()).finish_kernel("");
    const auto [entry, is_new] =
        kernels_by_text_.emplace(to_string(kernel), program_.kernels.size());
    const MemoryTraffic traffic = compute_memory_traffic(graph, group);
    program_.steps.push_back(
        {.kernel = entry->second,
         .pointers = emitter.pointers(),
         .sizes = kernel.sizes,
         .task_count = kernel.task_count,
         .scratch_bytes = kernel.get_scratch_offset(kernel.buffers.size()),
         .operation_count = cost.operations,
         .cost = cost.cycles,
         .checks = emitter.checks(),
         .source_nodes = collect_source_nodes(graph, group.members),
         .argument_shapes = format_argument_shapes(graph, group),
         .weight_bytes = traffic.weight_bytes,
         .data_bytes = traffic.data_bytes,
         .peak_speedup = compute_peak_speedup(graph, group.members),
         .is_passthrough_copy =
             emitter.pointers().size() == 2 && is_input_to_output_copy(graph, group, memory)});
    if (is_new) {
      kernel.name = fmt::format("{}_{}", create_kernel_name(graph, group), program_.kernels.size());
      program_.kernels.push_back(std::move(kernel));
    }
    return {static_cast<int>(program_.steps.size() - 1)};
  }

  const Planner& plan_body_;
  const TargetInfo& target_;
  ir::Program program_;
  std::unordered_map<std::string, int> kernels_by_text_;
};

}  // namespace

ir::Program schedule_program(const ir::Graph& graph, const ir::Plan& plan, const Planner& plan_body,
                             const TargetInfo& target) {
  return ProgramBuilder(plan_body, target).build_program(graph, plan);
}

}  // namespace tensmith::schedule
