#include "schedule/user/body_emitter.h"

#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/common/loop_utils.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::schedule {
namespace {

std::vector<SymInt> compute_row_major_strides(const Shape& extents) {
  return ir::compute_contiguous_strides(extents, iota_vector(0, extents.size()));
}

Index offset_index(Index index, const Index& offset) {
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += offset[axis];
  return index;
}

// Loops over `extents`, with `lanes` lanes along the last.
void emit_vectorized_nest(loop::Builder& builder, const Shape& extents, int lanes,
                          const std::function<void(const Index&, const Masks&)>& body) {
  if (extents.empty()) {
    body({}, {});
    return;
  }
  Shape steps = extents;
  steps.back() = ceil_div(extents.back(), lanes);
  emit_loop_nest(builder, steps, [&](const Index& step) {
    emit_vector_step(builder, step.back(), extents.back(), lanes,
                     [&](const SymInt& last, const Masks& masks) {
                       body(concatenate(subrange(step, 0, step.size() - 1), Index{last}), masks);
                     });
  });
}

}  // namespace

BodyEmitter::BodyEmitter(ElementEmitter& outer, const ir::Node& nest, const TargetInfo& target,
                         int threads, const SymInt& thread)
    : outer_(outer),
      builder_(outer.builder()),
      node_(nest),
      nest_(*nest.as<ir::Nest>()->loop_nest),
      emitter_(nest_.body, outer, std::bind_front(&BodyEmitter::read_input, this)),
      threads_(threads),
      thread_(thread),
      cache_origins_(nest_.caches.size()) {
  emitter_.set_reduction_emitter(std::bind_front(&BodyEmitter::emit_reduction, this));
  if (const auto* cpu = std::get_if<CpuTargetInfo>(&target))
    max_lanes_ = cpu->get_lane_count(ir::kFloat32);
  const auto* device = std::get_if<gpu::GpuTargetInfo>(&target);
  // Reserves shared memory for cross-thread reductions.
  SymInt shared_bytes = threads * ir::kInt64.get_byte_size();
  for (size_t i = 0; i < nest_.caches.size(); ++i) {
    const ir::NestCache& cache = nest_.caches[i];
    const ir::DType dtype = nest_.body[nest_.get_cache_node(i)].type.dtype;
    const SymInt count = max(get_element_count(cache.extents), 1);
    shared_bytes += count * dtype.get_byte_size();
    if (device != nullptr &&
        (!count.is_constant() || shared_bytes.value() > device->shared_bytes)) {
      throw_invalid_input(
          "{}: the cache of {} would hold {} elements, but needs a fixed size within the {} bytes "
          "of shared memory per block; cache it at an inner loop",
          nest.source_node, cache.name, to_string(cache.extents), device->shared_bytes);
    }
    buffers_.push_back(device == nullptr ? builder_.add_scratch(dtype, count)
                                         : builder_.add_shared(dtype, count.value()));
  }
}

Value BodyEmitter::read_input(int position, const Index& index, const Masks& masks) {
  // Outside the loop that fills it, a cache resolves to its source tensor.
  if (position < nest_.get_first_operand_index())
    return emit_element(nest_.get_cache_source(position - 1), index, masks);
  return outer_.emit_element(node_.operands[position - nest_.get_first_operand_index()], index,
                             masks);
}

void BodyEmitter::emit_vector_scope(int lanes, const Masks& masks,
                                    const loop::Builder::Body& body) {
  const int outer_lanes = std::exchange(lanes_, lanes);
  body();
  lanes_ = outer_lanes;
  if (!masks.tail) return;
  emitter_.clear_element_cache();
  outer_.clear_element_cache();
}

// The reduction is vectorized unless an enclosing loop already is.
Value BodyEmitter::emit_reduction(NodeId id, const Index& index, const Masks& masks) {
  const ir::Node& node = nest_.body[id];
  const ir::Reduce& attrs = *node.as<ir::Reduce>();
  const Shape extents = select_indices(nest_.body[node.operands[0]].shape(), attrs.axes);
  const int reduction_lanes = lanes_ == 1 ? choose_lane_count(extents.back(), max_lanes_) : 1;
  const Value identity = builder_.literal(get_reduction_identity(attrs.op, node.type.dtype));
  const loop::Local total =
      builder_.create_local(builder_.splat(identity, lanes_ * reduction_lanes));
  emit_vectorized_nest(
      builder_, extents, reduction_lanes, [&](const Index& inner, const Masks& inner_masks) {
        emit_vector_scope(total.type.lanes, inner_masks, [&] {
          Value next =
              emit_element(node.operands[0], insert_at_axes(index, attrs.axes, inner),
                           {inner_masks.tail ? inner_masks.tail : masks.tail, masks.guard});
          if (inner_masks.tail)
            next = builder_.compute(ir::ScalarOp::kSelect, {inner_masks.tail, next, identity});
          builder_.write_local(total,
                               builder_.compute(attrs.op, {builder_.read_local(total), next}));
        });
      });
  return reduction_lanes == 1 ? builder_.read_local(total)
                              : builder_.reduce_lanes(attrs.op, builder_.read_local(total));
}

void BodyEmitter::emit_cache_scope(size_t cache, const Index& origin,
                                   const loop::Builder::Body& body) {
  if (builder_.is_gpu_kernel()) {
    fill_cache_on_gpu(cache, origin);
  } else {
    fill_cache_on_cpu(cache, origin);
  }
  cache_origins_[cache] = origin;
  redirect_reads_to_caches();
  body();
  if (builder_.is_gpu_kernel()) builder_.barrier();  // Before the next fill.
  cache_origins_[cache].reset();
  redirect_reads_to_caches();
}

void BodyEmitter::redirect_reads_to_caches() {
  emitter_.clear_bindings();
  for (size_t i = 0; i < cache_origins_.size(); ++i) {
    if (!cache_origins_[i]) continue;
    const auto strides = compute_row_major_strides(nest_.caches[i].extents);
    emitter_.redirect_to_scratch(nest_.get_cache_node(i), buffers_[i], strides,
                                 -ir::compute_offset(*cache_origins_[i], strides));
  }
}

void BodyEmitter::fill_cache_on_cpu(size_t cache, const Index& origin) {
  const Shape& shape = nest_.caches[cache].extents;
  const NodeId source = nest_.get_cache_source(cache);
  Index first = origin;
  Shape counts = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    first[axis] = max(origin[axis], 0);
    counts[axis] = min(origin[axis] + shape[axis], nest_.body[source].shape()[axis]) - first[axis];
  }
  const int lanes = shape.empty() ? 1 : choose_lane_count(shape.back(), max_lanes_);
  emit_vectorized_nest(builder_, counts, lanes, [&](const Index& step, const Masks& masks) {
    const Index index = offset_index(first, step);
    emit_vector_scope(lanes, masks, [&] {
      builder_.store(buffers_[cache], ravel_index(index, shape) - ravel_index(origin, shape),
                     emit_element(source, index, masks), masks.tail);
    });
  });
}

void BodyEmitter::fill_cache_on_gpu(size_t cache, const Index& origin) {
  const Shape& shape = nest_.caches[cache].extents;
  const NodeId source = nest_.get_cache_source(cache);
  gpu::emit_thread_strided_loop(
      builder_, get_element_count(shape), thread_, threads_, [&](const SymInt& slot) {
        const Index index = offset_index(gpu::unravel_clamped(builder_, slot, shape).point, origin);
        Value in_bounds;
        for (size_t axis = 0; axis < shape.size(); ++axis)
          in_bounds = builder_.combine_masks(
              in_bounds, builder_.emit_bounds_mask(index[axis], nest_.body[source].shape()[axis]));
        builder_.emit_if(in_bounds, [&] {
          builder_.store(buffers_[cache], slot, emit_element(source, index, {}));
        });
      });
  builder_.barrier();
}

}  // namespace tensmith::schedule
