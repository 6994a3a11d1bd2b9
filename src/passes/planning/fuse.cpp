#include "passes/planning/fuse.h"

#include <set>

#include "ir/graph/loop_nest.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

// Bounds the size of a kernel, and with it the depth of recursion in the scheduler.
constexpr size_t kMaxGroupSize = 200;
// An epilogue is emitted once for each accumulator.
constexpr size_t kMaxEpilogueLength = 40;

// A read of one element of a node by a group.
struct Access {
  int group;
  Index index;
  bool is_repeated = false;               // Each element is read more than once.
  bool is_guarded = false;                // The index may be out of range, under a pad.
  bool in_reduction = false;              // The read is inside a reduction loop.
  bool requires_materialization = false;  // The reader is a microkernel without bounds checks.
};

bool is_axis_merge(const Node& node) {
  if (!node.is_unpadded_view() || !node.as<View>()->inverse) return false;
  const IndexMap& merge_map = *node.as<View>()->inverse;
  return merge_map.variables.size() > merge_map.image.size() &&
         std::ranges::all_of(merge_map.image, [](const SymInt& coordinate) {
           return std::ranges::all_of(coordinate.terms(), [](const Term& term) {
             return term.factors.size() == 1 && term.factors[0]->extent;
           });
         });
}

class Fuser {
 public:
  Fuser(const Graph& graph, bool enable_fusion, bool use_shared_memory_staging)
      : graph_(graph),
        enable_fusion_(enable_fusion),
        use_shared_memory_staging_(use_shared_memory_staging),
        live_(graph.compute_live_nodes()),
        users_(graph.compute_users()),
        is_materialized_(graph.size()),
        epilogue_group_(graph.size(), -1),
        follows_reduction_(graph.size()),
        is_scalar_of_sizes_(graph.size()),
        uses_row_value_(graph.size()),
        merging_view_(graph.size(), -1),
        accesses_(graph.size()) {}

  Fusion run() && {
    for (const NamedNode& output : graph_.outputs()) is_materialized_[output.node] = true;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (live_[id]) classify_node(id);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (live_[id] && graph_[id].traits().role == KernelRole::kHasEpilogue) build_epilogue(id);
    }
    // Reverse topological order, so that all accesses of a node are known when it is visited.
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      throw_if_cancelled();
      if (live_[id]) assign_to_group(id);
    }
    for (FusionGroup& group : groups_) {
      std::ranges::reverse(group.members);
      std::ranges::reverse(group.row_values);
      std::ranges::reverse(group.multi_pass);
    }
    std::ranges::sort(groups_, {}, &FusionGroup::root);
    return {std::move(is_materialized_), std::move(groups_)};
  }

 private:
  void classify_node(NodeId id) {
    const Node& node = graph_[id];
    const KernelRole role = node.traits().role;
    if (role != KernelRole::kFusible && role != KernelRole::kHasEpilogue)
      is_materialized_[id] = true;
    for (const NodeId aliased : node.get_aliased_operands()) is_materialized_[aliased] = true;
    for (const NodeId operand : get_packed_operands(node)) {
      if (!use_shared_memory_staging_) is_materialized_[operand] = true;
    }
    const bool is_map = node.is<Elementwise>() || node.is<View>();
    const SymInt count = get_element_count(node.shape());
    follows_reduction_[id] = node.is<Reduce>();
    is_scalar_of_sizes_[id] = count == 1 && (is_map || node.is<Sizes>() || node.is<Constant>());
    for (const NodeId operand : node.operands) {
      if (node.is_host_op() && !is_symbolic_size_alias(graph_, node))
        is_materialized_[operand] = true;
      if (node.traits().needs_materialized_operands) is_materialized_[operand] = true;
      if (is_map && follows_reduction_[operand] &&
          get_element_count(graph_[operand].shape()) == count) {
        follows_reduction_[id] = true;
      }
      if (!is_scalar_of_sizes_[operand]) is_scalar_of_sizes_[id] = false;
    }
    if (enable_fusion_) find_merged_rows(id);
  }

  // Group normalization splits an axis, reduces rows, and merges the axis again. Its rows are
  // visible only in loops over the split axes, which are free if the merge needs no division.
  void find_merged_rows(NodeId id) {
    const Node& node = graph_[id];
    for (const NodeId operand : node.operands) {
      if (is_materialized_[operand] || users_[operand].size() > 1) continue;
      const Node& source = graph_[operand];
      if (node.is<Elementwise>()) {
        const bool is_broadcast = source.is_unpadded_view() &&
                                  follows_reduction_[source.operands[0]] &&
                                  repeats_elements(source);
        if (is_broadcast || uses_row_value_[operand]) uses_row_value_[id] = true;
        merging_view_[id] = std::max(merging_view_[id], merging_view_[operand]);
      } else if (uses_row_value_[operand] && is_axis_merge(node)) {
        merging_view_[id] = id;
      }
    }
    if (uses_row_value_[id]) merging_view_[id] = -1;
  }

  // The element of `id` that corresponds to the accumulator, if there is exactly one.
  std::optional<Index> get_epilogue_index(NodeId id,
                                          const std::vector<ElementRef>& epilogue) const {
    const Node& node = graph_[id];
    std::optional<Index> index;
    for (const ElementRef& earlier : epilogue) {
      if (!contains(node.operands, earlier.node)) continue;
      if (index && *index != earlier.index) return std::nullopt;
      index = earlier.index;
    }
    if (node.is<Elementwise>()) return index;
    if (node.is<View>() && node.as<View>()->inverse) return (*node.as<View>()->inverse)(*index);
    return std::nullopt;
  }

  // Outputs are row-major. If the tile's columns are strided there, a separate transpose is faster.
  bool would_store_strided(NodeId id, const Index& index, const Index& variables) const {
    constexpr int64_t kMinElementsForTranspose = 4096;
    if (!is_materialized_[id] || !graph_.is_output(id) || graph_.is_tile_body() ||
        get_size_hint(get_element_count(graph_[id].shape())) < kMinElementsForTranspose)
      return false;
    const SymInt& fastest =
        variables[sort_axes_by_stride(ravel_index(index, graph_[id].shape()), variables).back()];
    return !variables.back().is_constant() && fastest != variables.back();
  }

  // The epilogue ends at the last node that post-dominates all earlier ones.
  void build_epilogue(NodeId contraction) {
    const Index variables = create_index_variables(graph_[contraction].shape());
    std::vector<ElementRef> epilogue = {{contraction, variables}};
    size_t length = 1;
    std::set<NodeId> worklist;
    while (enable_fusion_ && epilogue.size() < kMaxEpilogueLength &&
           !is_materialized_[epilogue.back().node]) {
      const auto& readers = users_[epilogue.back().node];
      worklist.insert(readers.begin(), readers.end());
      const NodeId next = worklist.extract(worklist.begin()).value();
      auto index = get_epilogue_index(next, epilogue);
      if (!index || epilogue_group_[next] >= 0 || would_store_strided(next, *index, variables))
        break;
      epilogue.push_back({next, std::move(*index)});
      // A trailing view is left to the consumer, where it costs nothing.
      if (worklist.empty() && ((!graph_[next].is<View>() && !is_fusible_upcast(graph_[next])) ||
                               is_materialized_[next]))
        length = epilogue.size();
    }
    epilogue.resize(length);
    for (const ElementRef& element : epilogue) epilogue_group_[element.node] = groups_.size();
    is_materialized_[epilogue.back().node] = true;
    groups_.push_back({.root = epilogue.back().node,
                       .variables = variables,
                       .extents = graph_[contraction].shape(),
                       .root_index = epilogue.back().index,
                       .epilogue = epilogue});
  }

  void assign_to_group(NodeId id) {
    const Node& node = graph_[id];
    const std::vector<Access> accesses = std::move(accesses_[id]);
    const int epilogue = epilogue_group_[id];
    if (epilogue < 0 && !is_materialized_[id] && try_inline(id, accesses)) return;

    is_materialized_[id] = is_materialized_[id] || epilogue < 0;
    for (const Access& access : accesses) {
      FusionGroup& reader = groups_[access.group];
      if (is_materialized_[id] && (!is_scalar_constant(id) || graph_[reader.root].is<External>()))
        reader.reads.push_back({id, access.index});
    }
    if (epilogue >= 0) {
      const auto element = std::ranges::find(groups_[epilogue].epilogue, id, &ElementRef::node);
      add_member(id, {epilogue, element->index});
    } else if (node.is_host_op()) {
      FusionGroup& group = groups_.emplace_back(FusionGroup{.root = id});
      for (const NodeId operand : node.operands) {
        if (is_materialized_[operand])
          group.reads.push_back({operand, Index(graph_[operand].rank())});
      }
    } else if (merging_view_[id] >= 0) {
      const Node& view = graph_[merging_view_[id]];
      const Shape& extents = graph_[view.operands[0]].shape();
      const Index variables = create_index_variables(extents);
      const Index joined = (*view.as<View>()->inverse)(variables);
      groups_.push_back(
          {.root = id, .variables = variables, .extents = extents, .root_index = joined});
      add_member(id, {static_cast<int>(groups_.size() - 1), joined});
    } else if (node.traits().role != KernelRole::kNoKernel) {
      const Shape& extents = node.is<Scatter>() ? graph_[node.operands[1]].shape() : node.shape();
      const Index variables = create_index_variables(extents);
      groups_.push_back(
          {.root = id, .variables = variables, .extents = extents, .root_index = variables});
      add_member(id, {static_cast<int>(groups_.size() - 1), variables});
    }
  }

  bool is_fusible_upcast(const Node& node) const {
    return use_shared_memory_staging_ && match_upcast(graph_, node);
  }

  bool is_scalar_constant(NodeId id) const {
    return graph_[id].is<Constant>() && is_scalar_of_sizes_[id];
  }

  bool try_inline(NodeId id, std::vector<Access> accesses) {
    const Node& node = graph_[id];
    auto any_access = [&](auto predicate) { return std::ranges::any_of(accesses, predicate); };
    const bool is_free =
        node.is_unpadded_view() || node.traits().is_index_arithmetic || is_fusible_upcast(node);
    if (!is_free && any_access([&](const Access& a) {
          return groups_[a.group].members.size() >= kMaxGroupSize;
        })) {
      return false;
    }
    if (node.is_padding()) {
      if (any_access([&](const Access& a) { return a.requires_materialization; })) return false;
    } else if (!is_free && !is_scalar_of_sizes_[id]) {
      const int group = accesses[0].group;
      if (!enable_fusion_ || any_access([&](const Access& a) {
            return a.group != group || a.requires_materialization;
          })) {
        return false;
      }
      const bool can_inline = accesses.size() > 1       ? try_fuse_multi_pass(id, accesses)
                              : accesses[0].is_repeated ? try_fuse_row_value(id, accesses[0])
                                                        : can_inline_access(node, accesses[0]);
      if (!can_inline) return false;
    }
    for (const Access& access : accesses) add_member(id, access);
    return true;
  }

  bool can_reduce(const FusionGroup& group) const {
    return group.epilogue.empty() && graph_[group.root].traits().role != KernelRole::kCustomLoops;
  }

  bool can_inline_access(const Node& node, const Access& access) const {
    return !node.is<Reduce>() ||
           (!access.is_guarded && !access.in_reduction && can_reduce(groups_[access.group]));
  }

  // A reduced value that is broadcast along rows is computed once for each row.
  bool try_fuse_row_value(NodeId id, Access& access) {
    FusionGroup& group = groups_[access.group];
    if (!follows_reduction_[id] || access.is_guarded || !can_reduce(group)) return false;
    Axes axes;
    bool uses_outer_variable = false;
    for (const SymInt& coordinate : access.index) {
      for_each_variable(coordinate, [&](const AtomPtr& variable) {
        uses_outer_variable |= variable->extent && !contains(group.variables, SymInt(variable));
      });
    }
    for (int axis = 0; axis < std::ssize(group.variables); ++axis) {
      auto uses_variable = [&](const SymInt& coordinate) {
        return depends_on(coordinate, group.variables[axis]);
      };
      if (std::ranges::any_of(access.index, uses_variable)) axes.push_back(axis);
    }
    if (uses_outer_variable || group.row_axes.value_or(axes) != axes ||
        get_element_count(select_indices(group.extents, axes)) !=
            get_element_count(graph_[id].shape())) {
      return false;
    }
    group.row_axes = axes;
    group.row_values.push_back({id, access.index});
    access = {access.group, access.index};
    return true;
  }

  // Several passes over a row may each compute a value, as long as they stay in that row.
  bool try_fuse_multi_pass(NodeId id, const std::vector<Access>& accesses) {
    FusionGroup& group = groups_[accesses[0].group];
    if (!group.row_axes || graph_[id].is<Reduce>() || graph_[id].shape() != group.extents) {
      return false;
    }
    const Index row = select_indices(group.variables, *group.row_axes);
    for (const Access& access : accesses) {
      if (access.is_repeated || access.is_guarded ||
          select_indices(access.index, *group.row_axes) != row) {
        return false;
      }
    }
    group.multi_pass.push_back(id);
    return true;
  }

  void add_access(NodeId operand, const Access& access) {
    if (epilogue_group_[operand] == access.group && !is_materialized_[operand]) return;
    for (Access& existing : accesses_[operand]) {
      if (existing.group != access.group || existing.index != access.index) continue;
      existing.is_repeated |= access.is_repeated;
      existing.is_guarded |= access.is_guarded;
      existing.in_reduction |= access.in_reduction;
      existing.requires_materialization |= access.requires_materialization;
      return;
    }
    accesses_[operand].push_back(access);
  }

  // Adds `id` to a group, and records the resulting accesses of its operands.
  void add_member(NodeId id, Access access) {
    const Node& node = graph_[id];
    FusionGroup& group = groups_[access.group];
    if (group.members.empty() || group.members.back() != id) group.members.push_back(id);
    const Index index = access.index;

    if (const auto* view = node.as<View>()) {
      access.index = view->source(index);
      if (node.is_padding()) {
        add_access(node.operands[1], {.group = access.group, .is_repeated = true});
        access.is_guarded = true;
        for (const int axis : get_padded_axes(graph_, node)) {
          group.exposed_indices.push_back(access.index[axis]);
        }
      } else if (!view->inverse) {
        access.is_repeated |= repeats_elements(node);
      }
      add_access(node.operands[0], access);
    } else if (const auto* reduce = node.as<Reduce>()) {
      const Index inner =
          create_index_variables(select_indices(graph_[node.operands[0]].shape(), reduce->axes));
      access.index = insert_at_axes(index, reduce->axes, group.inner_variables[id] = inner);
      access.in_reduction = true;
      add_access(node.operands[0], access);
    } else if (const auto* attrs = node.as<Contraction>()) {
      const Index inner = create_index_variables(
          concatenate(get_contraction_shape(graph_, node).reduction,
                      Shape(attrs->get_packed_dtype() ? 1 : 0, attrs->get_k_pack_factor())));
      group.inner_variables[id] = inner;
      const Index lhs = concatenate(subrange(index, 0, index.size() - 1), inner,
                                    Index(attrs->is_depthwise ? 1 : 0, index.back()));
      add_access(node.operands[0],
                 {.group = access.group,
                  .index = lhs,
                  .is_repeated = true,
                  .requires_materialization = !attrs->is_depthwise && !use_shared_memory_staging_});
      if (attrs->is_encoded_as<FastInnerProductEncoding>()) {
        add_access(node.operands[FastInnerProductEncoding::kRowTermsOperand],
                   {.group = access.group,
                    .index = subrange(index, 0, index.size() - 1),
                    .is_repeated = true});
        add_access(node.operands[FastInnerProductEncoding::kColumnTermsOperand],
                   {.group = access.group, .index = {index.back()}, .is_repeated = true});
      }
      for (const NodeId operand : get_packed_operands(node)) {
        const Index rhs = use_shared_memory_staging_ ? get_rhs_index(*attrs, index, inner)
                                                     : Index(graph_[operand].rank());
        add_access(operand, {.group = access.group, .index = rhs, .is_repeated = true});
      }
    } else if (const auto* gather = node.as<Gather>()) {
      for (const NodeId indices : subrange(node.operands, 1)) add_access(indices, access);
      access.index = gather->source(index);
      for (const int axis : gather->axes) {
        access.index[axis] = SymInt::create_index(graph_[node.operands[0]].shape()[axis]);
      }
      access.is_repeated = access.is_guarded = true;
      add_access(node.operands[0], access);
    } else if (node.traits().access == OperandAccess::kEntire) {
      for (const NodeId operand : node.operands) {
        const Index full_index = create_index_variables(graph_[operand].shape());
        group.inner_variables.try_emplace(id, full_index);
        add_access(operand, {.group = access.group, .index = full_index, .is_repeated = true});
      }
    } else if (const auto* nest = node.as<Nest>()) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        add_access(node.operands[i],
                   {.group = access.group,
                    .index = create_index_variables(graph_[node.operands[i]].shape()),
                    .is_repeated = !nest->loop_nest->is_read_once[i]});
      }
    } else if (node.is<Scatter>()) {
      for (const NodeId operand : subrange(node.operands, 1)) add_access(operand, access);
    } else if (node.is<Sort>()) {
      group.inner_variables[id] = create_index_variables({graph_[node.operands[0]].shape().back()});
      access.index.back() = group.inner_variables[id][0];
      add_access(node.operands[0], access);
    } else if (const auto* iota = node.as<Iota>()) {
      group.exposed_indices.push_back(iota->value(index)[0]);
    } else if (node.is<Sizes>()) {
      group.exposed_indices.push_back(ravel_index(index, node.shape()));
    } else {
      internal_assert(node.traits().access == OperandAccess::kSameIndex,
                      "fusion has an access rule for {}", node.traits().name);
      for (const NodeId operand : node.operands) add_access(operand, access);
    }
  }

  // Broadcasts ignore a variable; windows, tiles and resizes have more elements than their source.
  bool repeats_elements(const Node& node) const {
    const IndexMap& source = node.as<View>()->source;
    for (const SymInt& variable : source.variables) {
      auto uses_variable = [&](const SymInt& coordinate) {
        return depends_on(coordinate, variable);
      };
      if (!variable.is_constant() && std::ranges::none_of(source.image, uses_variable)) return true;
    }
    return get_size_hint(get_element_count(node.shape())) >
           get_size_hint(get_element_count(graph_[node.operands[0]].shape()));
  }

  const Graph& graph_;
  bool enable_fusion_;
  bool use_shared_memory_staging_;
  std::vector<bool> live_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_materialized_;
  std::vector<int> epilogue_group_;
  std::vector<bool> follows_reduction_;
  std::vector<bool> is_scalar_of_sizes_;  // Cheap to recompute, and invariant in every loop.
  std::vector<bool> uses_row_value_;
  std::vector<NodeId> merging_view_;  // The view whose operand's axes define the loops, or -1.
  std::vector<std::vector<Access>> accesses_;
  std::vector<FusionGroup> groups_;
};

}  // namespace

Fusion fuse_kernels(const Graph& graph, bool enable_fusion, bool use_shared_memory_staging) {
  return Fuser(graph, enable_fusion, use_shared_memory_staging).run();
}

}  // namespace tensmith::passes
