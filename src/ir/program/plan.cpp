#include "ir/program/plan.h"

#include <limits>

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {

SymInt compute_offset(const Index& index, const std::vector<SymInt>& strides) {
  SymInt offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

BindingOrder::BindingOrder(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const SymInt& variable : graph[id].get_bound_variables())
      binders_[variable.as_atom()->id] = id;
  }
}

NodeId BindingOrder::find_last_binding(const std::vector<SymInt>& values) const {
  NodeId last = -1;
  for (const SymInt& value : values) {
    for_each_variable(value, [&](const AtomPtr& variable) {
      const auto binder = binders_.find(variable->id);
      if (binder != binders_.end()) last = std::max(last, binder->second);
    });
  }
  return last;
}

std::vector<SymInt> compute_contiguous_strides(const Shape& shape, const Axes& order) {
  std::vector<SymInt> strides(shape.size());
  SymInt stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return strides;
}

Axes sort_axes_by_stride(const SymInt& offset, const Index& variables) {
  auto compute_offset_after_step = [&](const SymInt& incremented) {
    return get_size_hint(substitute(offset, [&](const Atom& variable) -> std::optional<SymInt> {
      if (!variable.extent) return std::nullopt;
      return &variable == incremented.as_atom() ? 1 : 0;
    }));
  };
  const int64_t base_offset = compute_offset_after_step(0);
  // A variable with stride 0 inherits the previous stride, which keeps their relative order.
  int64_t previous = std::numeric_limits<int64_t>::max();
  const auto steps = map(variables, [&](const SymInt& variable) {
    const int64_t step = std::abs(compute_offset_after_step(variable) - base_offset);
    return previous = step == 0 ? previous : step;
  });
  Axes order = iota_vector(0, variables.size());
  std::ranges::stable_sort(order, [&](int a, int b) { return steps[a] > steps[b]; });
  return order;
}

std::string to_string(const Fusion& fusion) {
  auto format_node_id = [](NodeId id) { return fmt::format("%{}", id); };
  std::string text;
  for (const FusionGroup& group : fusion.groups) {
    text += fmt::format("group {} = {{{}}}\n", format_node_id(group.root),
                        join(group.members, ", ", format_node_id));
  }
  return text;
}

}  // namespace tensmith::ir
