// Scatter and scan: some axes are sequential, and the others are parallel and vectorized.
#include "schedule/common/loop_utils.h"
#include "schedule/cpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::cpu {
namespace {

using LineBody = std::function<void(const Index& outer_index, const Masks& masks, int lanes)>;

// Emits `body` for each line, or vector of lines, along `sequential_axes`.
KernelCost emit_parallel_lines(ElementEmitter& emitter, const CpuTargetInfo& machine,
                               const ir::Axes& sequential_axes, const LineBody& body) {
  const ir::FusionGroup& group = emitter.group();
  const ir::Axes parallel_axes = ir::get_complement_axes(sequential_axes, group.extents.size());
  Shape steps = select_indices(group.extents, parallel_axes);
  const bool is_vector = !parallel_axes.empty() &&
                         (sequential_axes.empty() || parallel_axes.back() > sequential_axes.back());
  const SymInt last = is_vector ? steps.back() : 1;
  const int lanes = choose_lane_count(last, machine.get_lane_count(ir::kFloat32));
  if (is_vector) steps.back() = ceil_div(last, lanes);

  constexpr int64_t kCyclesPerStep = 4;
  const SymInt cycles = get_element_count(select_indices(group.extents, sequential_axes)) *
                        (kCyclesPerStep + compute_arithmetic_cost(emitter.graph(), group) / 2);
  emit_parallel_nest(emitter.builder(), steps, get_size_hint(cycles), [&](const Index& point) {
    emit_vector_step(emitter.builder(), is_vector ? point.back() : 0, last, lanes,
                     [&](const SymInt& at, const Masks& masks) {
                       Index outer_index = point;
                       if (is_vector) outer_index.back() = at;
                       body(outer_index, masks, lanes);
                     });
  });
  return {get_element_count(group.extents), get_element_count(steps) * cycles};
}

}  // namespace

KernelCost emit_scatter(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  const ir::FusionGroup& group = emitter.group();
  const ir::Node& node = emitter.graph()[group.root];
  const ir::Scatter& attrs = *node.as<ir::Scatter>();
  // Updates that differ along an axis that the target index copies cannot conflict.
  ir::Axes conflict_axes = iota_vector(0, group.extents.size());
  std::erase_if(conflict_axes, [&](int axis) {
    return contains(attrs.target.image, attrs.target.variables[axis]);
  });
  return emit_parallel_lines(
      emitter, machine, conflict_axes,
      [&](const Index& outer_index, const Masks& masks, int /*lanes*/) {
        emit_loop_nest(emitter.builder(), select_indices(group.extents, conflict_axes),
                       [&](const Index& point) {
                         const Index index = insert_at_axes(outer_index, conflict_axes, point);
                         const auto target = emitter.emit_indirect_index(node, attrs.target,
                                                                         attrs.axes, index, masks);
                         Value value = emitter.emit_element(node.operands[1], index, masks);
                         if (attrs.op != ir::ScalarOp::kCopy) {
                           value = emitter.builder().compute(
                               attrs.op, {emitter.load_root(target.index, target.masks), value});
                         }
                         emitter.store_root(target.index, value, target.masks);
                       });
      });
}

KernelCost emit_scan(ElementEmitter& emitter, const CpuTargetInfo& machine) {
  loop::Builder& builder = emitter.builder();
  const ir::Node& node = emitter.graph()[emitter.group().root];
  const ir::Scan& attrs = *node.as<ir::Scan>();
  // A float32 cumulative sum stagnates at 2^24 times its terms, and a cumulative product does not
  // recover from an overflow.
  const ir::DType dtype = node.type.dtype == ir::kFloat32 ? ir::kFloat64 : node.type.dtype;
  return emit_parallel_lines(
      emitter, machine, {attrs.axis}, [&](const Index& outer_index, const Masks& masks, int lanes) {
        const loop::Local total = builder.create_local(
            builder.splat(builder.literal(get_reduction_identity(attrs.op, dtype)), lanes));
        builder.emit_for(node.shape()[attrs.axis], [&](const SymInt& i) {
          const Index index = insert_at_axes(outer_index, {attrs.axis}, {i});
          const Value next =
              builder.cast(emitter.emit_element(node.operands[0], index, masks), dtype);
          builder.write_local(total, builder.compute(attrs.op, {builder.read_local(total), next}));
          emitter.store_root(index, builder.cast(builder.read_local(total), node.type.dtype),
                             masks);
        });
      });
}

}  // namespace tensmith::schedule::cpu
