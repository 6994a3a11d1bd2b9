#include "schedule/common/element_emitter.h"

#include "schedule/common/vector_math.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::schedule {

using enum ir::ScalarOp;

namespace {

// Whether the node subtracts at least the row maximum from each element, as in softmax.
bool is_max_subtraction(const ir::Graph& graph, const ir::Node& node) {
  if (!node.is(kSub)) return false;
  const Index element_index = ir::create_index_variables(node.shape());
  Index index = element_index;
  NodeId id = node.operands[1];
  for (; graph[id].is_unpadded_view() || graph[id].is(kMax); id = graph[id].operands[0]) {
    if (const auto* view = graph[id].as<ir::View>()) index = view->source(index);
  }
  const auto* reduce = graph[id].as<ir::Reduce>();
  return reduce != nullptr && reduce->op == kMax && graph[id].operands[0] == node.operands[0] &&
         index == select_indices(element_index, ir::get_complement_axes(reduce->axes, node.rank()));
}

}  // namespace

ElementEmitter::ElementEmitter(const ir::Graph& body, ElementEmitter& outer, InputReader read_input)
    : graph_(body),
      group_(outer.group_),
      memory_(outer.memory_),
      builder_(outer.builder_),
      outer_(&outer),
      read_input_(std::move(read_input)) {}

loop::BufferId ElementEmitter::get_buffer(NodeId id) {
  if (resolve_buffer_) return resolve_buffer_(id);
  const auto [entry, is_new] = buffers_.try_emplace(id);
  if (is_new) entry->second = add_argument(graph_[id].type.dtype, get_storage(id).start);
  return entry->second;
}

loop::BufferId ElementEmitter::add_argument(ir::DType dtype, const ir::Pointer& start) {
  pointers_.push_back(start);
  return builder_.add_argument(dtype);
}

Value ElementEmitter::emit_element(NodeId id, const Index& index, const Masks& masks) {
  if (const auto bound = bound_.find(id); bound != bound_.end()) return bound->second;
  const size_t key = hash_combine(ir::hash_values(index), id);
  for (auto [entry, end] = element_cache_.equal_range(key); entry != end; ++entry) {
    const CachedElement& cached = entry->second;
    if (cached.node == id && cached.guard == masks.guard.id && cached.index == index &&
        builder_.is_visible(cached.value)) {
      return cached.value;
    }
  }
  const Value value = compute_element(id, index, masks);
  element_cache_.emplace(key, CachedElement{id, index, masks.guard.id, value});
  return value;
}

Value ElementEmitter::compute_element(NodeId id, const Index& index, const Masks& masks) {
  const ir::Node& node = graph_[id];
  if (const auto scratch = redirected_.find(id); scratch != redirected_.end()) {
    return emit_load(scratch->second.first, scratch->second.second.compute_offset(index), masks);
  }
  if (const auto value = get_splat_value(graph_, id)) return builder_.literal(*value);
  if (is_in_memory(id))
    return emit_load(get_buffer(id), get_storage(id).compute_offset(index), masks);
  if (const auto* input = node.as<ir::Input>()) return read_input_(input->index, index, masks);
  if (const auto* elementwise = node.as<ir::Elementwise>()) {
    auto operands =
        map(node.operands, [&](NodeId operand) { return emit_element(operand, index, masks); });
    if (node.is(kExp) && is_max_subtraction(graph_, graph_[node.operands[0]]))
      return emit_exp_nonpositive(builder_, operands[0]);
    return emit_scalar_op(builder_, elementwise->op, std::move(operands), node.type.dtype);
  }
  if (node.is_padding()) return emit_pad(node, index, masks);
  if (const auto* view = node.as<ir::View>()) {
    return emit_element(node.operands[0], view->source(index), masks);
  }
  if (const auto* iota = node.as<ir::Iota>())
    return builder_.emit_index_value(iota->value(index)[0]);
  if (node.is<ir::Sizes>()) return emit_size_select(node, index);
  if (const auto* gather = node.as<ir::Gather>()) {
    const IndirectAccess access =
        emit_indirect_index(node, gather->source, gather->axes, index, masks);
    return emit_element(node.operands[0], access.index, access.masks);
  }
  internal_assert(node.is<ir::Reduce>() && emit_reduction_,
                  "node {} is a Reduce and a reduction emitter is set", id);
  return emit_reduction_(id, index, masks);
}

Value ElementEmitter::emit_load(loop::BufferId buffer, const SymInt& offset, const Masks& masks) {
  const bool is_vector = builder_.get_lane_count(offset) > 1;
  // The guard may be set for lanes beyond the tail, so a load combines both masks.
  const bool needs_tail = is_vector || (masks.guard && masks.guard.type.lanes > 1);
  const Value mask = needs_tail ? builder_.combine_masks(masks.tail, masks.guard) : masks.guard;
  if (is_vector && !builder_.is_gpu_kernel()) {
    const auto step = builder_.get_lane_stride(offset);
    if (step && (*step == 2 || *step == 3))
      return emit_strided_load(buffer, offset, static_cast<int>(*step), mask);
  }
  return builder_.load(buffer, offset, mask);
}

// Contiguous loads and shuffles are several times faster than a gather.
Value ElementEmitter::emit_strided_load(loop::BufferId buffer, const SymInt& offset, int step,
                                        Value mask) {
  const int lanes = builder_.get_lane_count(offset);
  const SymInt lane = builder_.get_lane_index(lanes);
  Value result;
  for (int part = 0; part < step; ++part) {
    // The last load ends at the last element, to avoid reading out of bounds.
    const int start = std::min(part * lanes, std::max((lanes - 1) * (step - 1), 0));
    std::vector<int> shuffle_indices = iota_vector(0, lanes);
    std::vector<int> mask_indices(lanes, lanes);
    for (int i = 0; i < lanes; ++i) {
      if (i * step < start || i * step >= start + lanes) continue;
      shuffle_indices[i] = lanes + i * step - start;
      mask_indices[i * step - start] = i;
    }
    Value load_mask = mask;
    if (mask && mask.type.lanes > 1) {
      const Value all_false = builder_.splat(builder_.literal(ir::Scalar{ir::kBool}), lanes);
      load_mask = builder_.shuffle(mask, all_false, mask_indices);
    }
    const Value loaded = builder_.load(buffer, offset - (step - 1) * lane + start, load_mask);
    result = builder_.shuffle(result ? result : loaded, loaded, shuffle_indices);
  }
  return result;
}

Value ElementEmitter::emit_size_select(const ir::Node& node, const Index& index) {
  const auto& values = node.as<ir::Sizes>()->values;
  const Value position = builder_.emit_index_value(ravel_index(index, node.shape()));
  Value selected = builder_.emit_index_value(values[0]);
  for (int64_t i = 1; i < std::ssize(values); ++i) {
    const Value is_match = builder_.compute(kEqual, {position, builder_.emit_index_value(i)});
    selected =
        builder_.compute(kSelect, {is_match, builder_.emit_index_value(values[i]), selected});
  }
  return builder_.cast(selected, node.type.dtype);
}

Value ElementEmitter::emit_pad(const ir::Node& node, const Index& index, const Masks& masks) {
  const Index source = node.as<ir::View>()->source(index);
  const Shape& extents = graph_[node.operands[0]].shape();
  Value inside;
  for (const int axis : get_padded_axes(graph_, node)) {
    if (is_provably_less(source[axis], 0) ||
        is_provably_nonnegative(source[axis] - extents[axis])) {
      return emit_element(node.operands[1], {}, {});
    }
    if (contains(in_range_, BoundedIndex(source[axis], extents[axis]))) continue;
    inside = builder_.combine_masks(inside, builder_.emit_bounds_mask(source[axis], extents[axis]));
  }
  const Value value = emit_element(node.operands[0], source,
                                   {masks.tail, builder_.combine_masks(masks.guard, inside)});
  if (!inside) return value;
  return builder_.compute(kSelect, {inside, value, emit_element(node.operands[1], {}, {})});
}

ElementEmitter::IndirectAccess ElementEmitter::emit_indirect_index(const ir::Node& node,
                                                                   const ir::IndexMap& map,
                                                                   const ir::Axes& axes,
                                                                   const Index& index,
                                                                   const Masks& masks) {
  const ir::Node& data = graph_[node.operands[0]];
  IndirectAccess access{map(index), masks};
  const bool is_strict = node.is<ir::Gather>() && node.as<ir::Gather>()->is_strict;
  if (is_strict &&
      get_splat_value(graph_, node.operands[1]) != ir::Scalar::from_integer(ir::kBool, 1))
    access.masks.guard =
        builder_.combine_masks(masks.guard, emit_element(node.operands[1], index, masks));
  const Value guard = access.masks.guard;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Value extent = builder_.emit_index_value(data.shape()[axis]);
    const Value raw_index =
        emit_element(node.operands[node.operands.size() - axes.size() + i], index, masks);
    Value normalized_index = raw_index;
    if (!is_strict) {
      const Value is_negative = builder_.compute(kLess, {raw_index, builder_.emit_index_value(0)});
      normalized_index = builder_.compute(
          kSelect, {is_negative, builder_.compute(kAdd, {raw_index, extent}), raw_index});
    }
    const Value is_valid = builder_.compute(
        kLess, {builder_.cast(normalized_index, ir::kUInt64), builder_.cast(extent, ir::kUInt64)});
    const bool is_vector = raw_index.type.lanes > 1 || guard.type.lanes > 1;
    const Value active = builder_.combine_masks(is_vector ? masks.tail : Value(), guard);
    emit_failure_report(fmt::format("{}: an index is out of range for axis {} of {}",
                                    node.source_node, axis, to_string(data.type)),
                        builder_.combine_masks(active, builder_.compute(kNot, {is_valid})),
                        raw_index);
    // The call fails anyway, so substituting index 0 is cheaper than masking. A strict gather may
    // read a cache that lacks element 0.
    if (is_strict || !is_provably_less(0, data.shape()[axis]))
      access.masks.guard = builder_.combine_masks(access.masks.guard, is_valid);
    access.index[axis] = builder_.bind_value(
        builder_.compute(kSelect, {is_valid, normalized_index, builder_.emit_index_value(0)}),
        data.shape()[axis]);
  }
  return access;
}

void ElementEmitter::emit_failure_report(const std::string& message, Value failed,
                                         Value invalid_index) {
  if (outer_ != nullptr) {
    outer_->emit_failure_report(message, failed, invalid_index);
    return;
  }
  if (!status_) status_ = add_argument(ir::kInt64, {ir::Pointer::Space::kStatus});
  if (!contains(checks_, message)) checks_.push_back(message);
  const int64_t check_number = std::ranges::find(checks_, message) - checks_.begin() + 1;
  builder_.emit_if(builder_.reduce_lanes(kMax, failed), [&] {
    const Value inactive_value = builder_.literal(ir::Scalar::lowest(ir::kInt64));
    builder_.store(*status_, 0, builder_.emit_index_value(check_number));
    builder_.store(*status_, 1,
                   builder_.reduce_lanes(
                       kMax, builder_.compute(kSelect, {failed, invalid_index, inactive_value})));
  });
}

void ElementEmitter::store_root(const Index& index, Value value, const Masks& masks) {
  const SymInt offset = get_storage(group_.root).compute_offset(index);
  builder_.store(get_buffer(group_.root), offset, value,
                 builder_.combine_masks(masks.tail, masks.guard));
}

Value ElementEmitter::load_root(const Index& index, const Masks& masks) {
  return emit_load(get_buffer(group_.root), get_storage(group_.root).compute_offset(index), masks);
}

void ElementEmitter::emit_epilogue(const Index& index, Value accumulators, const Masks& masks) {
  auto map_index = [&](const Index& symbolic) {
    return ir::IndexMap{group_.variables, symbolic}(index);
  };
  for (const ir::ElementRef& step : group_.epilogue) {
    const ir::Node& node = graph_[step.node];
    if (node.is<ir::View>()) accumulators = bound_.at(node.operands[0]);
    if (node.is<ir::Elementwise>())
      accumulators = compute_element(step.node, map_index(step.index), masks);
    bind_value(step.node, accumulators);
  }
  store_root(map_index(group_.root_index), accumulators, masks);
}

void ElementEmitter::clear_bindings() {
  bound_.clear();
  redirected_.clear();
}

void ElementEmitter::redirect_to_scratch(NodeId id, loop::BufferId scratch,
                                         std::vector<SymInt> strides, const SymInt& origin) {
  redirected_[id] = {scratch, {.strides = std::move(strides), .base_offset = origin}};
}

std::vector<ElementEmitter::BoundedIndex> ElementEmitter::get_zero_pad_bounds(
    NodeId windows, const Index& index) const {
  const ir::Node& node = graph_[windows];
  if (is_in_memory(windows) || !node.is<ir::View>()) return {};
  const Index source = node.as<ir::View>()->source(index);
  if (!node.is_padding()) return get_zero_pad_bounds(node.operands[0], source);
  std::vector<BoundedIndex> bounds;
  if (get_splat_value(graph_, node.operands[1]) != ir::Scalar{node.type.dtype}) return bounds;
  for (const int axis : get_padded_axes(graph_, node)) {
    if (builder_.get_lane_count(source[axis]) == 1)
      bounds.emplace_back(source[axis], graph_[node.operands[0]].shape()[axis]);
  }
  return bounds;
}

void ElementEmitter::emit_if_in_range(const std::vector<BoundedIndex>& bounds,
                                      const loop::Builder::Body& inside,
                                      const loop::Builder::Body& outside) {
  Value condition;
  for (const auto& [index, extent] : bounds)
    condition = builder_.combine_masks(condition, builder_.emit_bounds_mask(index, extent));
  builder_.emit_if(
      condition,
      [&] {
        in_range_ = bounds;
        inside();
        in_range_.clear();
      },
      outside);
}

}  // namespace tensmith::schedule
